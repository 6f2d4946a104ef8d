"""What a build records: `NAME.json`, and the part of it that travels inside both `.tflite` files."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

from edgeport.errors import UnreadableModel

FORMAT = 1
METADATA_KEY = "edgeport"

Json = dict[str, Any]
Resize = Literal["letterbox", "stretch", "crop"]


@dataclass(frozen=True)
class Preprocessing:
    """How a picture becomes the source model's input: resized, then (pixel - mean) / std, in its channel order.

    A converted model has `mean`, `std` and `bgr` built in: it takes RGB or grey pixels minus 128.
    """

    mean: tuple[float, ...] = (0.0,)
    """In pixel units: one value, or one for each channel in the source model's order. So is `std`."""
    std: tuple[float, ...] = (255.0,)
    bgr: bool = False
    resize: Resize = "stretch"
    """`letterbox` fits the whole picture in, and `crop` fills the input with its centre. Both keep its proportions."""
    pad_value: int = 114
    """The grey of a letterbox's borders. The picture is centred."""
    built_in: bool = False
    """Whether the file that carries this record takes pixels minus 128."""

    def to_json(self) -> Json:
        return asdict(self) | {"mean": list(self.mean), "std": list(self.std)}

    @classmethod
    def from_json(cls, record: Json) -> "Preprocessing":
        mean, std = (tuple(map(float, record[key])) for key in ("mean", "std"))
        return cls(mean, std, record["bgr"], record["resize"], record["pad_value"], record["built_in"])


@dataclass(frozen=True)
class ModelMetadata:
    """What a program needs to feed a model and read its outputs."""

    preprocessing: Preprocessing | None = None
    """None where the input is not a picture."""
    head: Json | None = None
    """`Head.to_json()`; None where the outputs need no decoding that edgeport knows."""

    def to_json(self) -> Json:
        preprocessing = self.preprocessing.to_json() if self.preprocessing else None
        return {"format": FORMAT, "preprocessing": preprocessing, "head": self.head}

    def to_metadata(self) -> dict[str, bytes]:
        return {METADATA_KEY: json.dumps(self.to_json(), separators=(",", ":")).encode()}

    @classmethod
    def from_metadata(cls, metadata: dict[str, bytes]) -> "ModelMetadata | None":
        """The record in a `.tflite` file's metadata; None if edgeport did not make the file."""
        if METADATA_KEY not in metadata:
            return None
        try:
            record = json.loads(metadata[METADATA_KEY])
            if record["format"] > FORMAT:
                raise UnreadableModel("A newer edgeport made this model.", "Upgrade edgeport.")
            return cls(record["preprocessing"] and Preprocessing.from_json(record["preprocessing"]), record["head"])
        except (KeyError, TypeError, ValueError) as error:
            raise UnreadableModel("The model's edgeport metadata is damaged.", "Convert the model again.") from error
