"""Infer whether a model takes pictures, and their preprocessing, from the options, the metadata and the weights."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from edgeport.errors import UsageError
from edgeport.graph import Graph
from edgeport.graph.layout import ImageShape, image_shape
from edgeport.manifest import ModelMetadata, Preprocessing, Resize
from edgeport.options import PreprocessingOptions
from edgeport.samples import scaling
from edgeport.samples.scaling import IMAGENET, RAW, SIGNED, UNIT, Scaling

# Each family's scaling, and whether it keeps OpenCV's BGR. Other YOLOs take RGB in 0..1.
_CONVENTIONS = {
    "yolox": (RAW, True),
    "yunet": (RAW, True),
    "fastestdet": (UNIT, True),
    "blazeface": (SIGNED, False),
    "ultraface": (SIGNED, False),
}
_GREY_PROPORTIONS = (1, 4 / 3, 5 / 3, 16 / 9)
"""Width to height of square crops and of camera frames."""
_WIDEST_PHOTOGRAPH = 4
_TIMM_LAYER = re.compile(r"(^|[/.])conv_stem[/.]|/global_pool/pool/")
"""Module names of timm's, as PyTorch's exporters write them into the names of nodes and weights."""


class InputSpec:
    """A model's inputs, and how a picture becomes one. `family` is its head's, such as "yolov8", if it has one."""

    def __init__(
        self, graph: Graph, metadata: Mapping[str, str], overrides: PreprocessingOptions, family: str = ""
    ) -> None:
        self.graph = graph
        self.options = self.overrides = overrides  # `overrides` is the released name.
        self.shape: ImageShape | None = image_shape(graph.inputs[0].shape) if len(graph.inputs) == 1 else None
        """None unless there is one input, a picture would fit it, and neither a record nor the user says otherwise."""
        recorded = ModelMetadata.from_metadata(graph.metadata)
        self._recorded = recorded.preprocessing if recorded else None
        if self.options.input_kind == "data" or (recorded and not recorded.preprocessing):
            self.shape = None
        self._has_picture_head = family not in ("", "classifier", "segmenter")  # Those may take spectrograms.
        self._from_ultralytics = {"stride", "names"} <= metadata.keys()
        self._exported = scaling.from_metadata(metadata, self.shape.channels) if self.shape else None
        self._usual_scaling, self._usual_bgr = _CONVENTIONS.get(family, (UNIT if "yolo" in family else None, False))
        self._usual_resize = self._resize_in_training(metadata, family)
        self._check_options()

    @property
    def takes_pictures(self) -> bool:
        """Whether the input is known or guessed to be a picture, and not a spectrogram that has such a shape."""
        return self.known_picture or self._guessed_picture

    @property
    def known_picture(self) -> bool:
        """Whether the user, the file, a detector's head or three colour planes show that the input is a picture."""
        if self.shape is None:
            return False
        options = self.options
        if options.input_kind or options.mean or options.std or options.resize or options.bgr is not None:
            return True
        # Every uint8 input is given a mean and a deviation when its file is read.
        exported = self._exported and self.graph.inputs[0].dtype != "uint8"
        if self._recorded or exported or self._from_ultralytics or self._has_picture_head:
            return True
        short, long = sorted(self.shape[:2])
        return self.shape.channels == 3 and short >= 16 and long <= _WIDEST_PHOTOGRAPH * short

    @property
    def _guessed_picture(self) -> bool:
        """A colour strip, or one plane in a camera's proportions whose first convolution treats both axes alike."""
        if self.shape is None:
            return False
        height, width, channels, _ = self.shape
        if channels == 3:
            return min(height, width) >= 8
        if height < 16 or not np.isclose(width / height, _GREY_PROPORTIONS, rtol=0.01).any():
            return False
        first = next((op for op in self.graph.ops if op.is_a("CONV_2D", "DEPTHWISE_CONV_2D")), None)
        kernel = first.inputs[1] if first else None
        return kernel is None or kernel.shape[1] == kernel.shape[2]

    @cached_property
    def stated(self) -> Scaling | None:
        """The scaling according to the options, the metadata, the input's quantization or the head's family."""
        if self.options.std:
            return Scaling(self.options.mean or (0.0,), self.options.std)
        if self.options.mean:
            return Scaling(self.options.mean, self.guess.std)
        if self._recorded:
            return Scaling(self._recorded.mean, self._recorded.std)
        if self._exported:
            return self._exported
        if self.shape and (quantized := scaling.from_quantization(self.graph, self.shape.channels)):
            return quantized
        if self._from_ultralytics:
            return UNIT
        # A model may do its family's scaling itself, so the weights must agree.
        return self.guess if self.guess == self._usual_scaling else None

    @cached_property
    def evidence(self) -> Scaling | None:
        """The scaling that the first layer's weights suggest."""
        built_in = self._recorded and self._recorded.built_in
        return scaling.from_weights(self.graph, self.shape) if self.shape and not built_in else None

    @property
    def guess(self) -> Scaling:
        return self.evidence or UNIT

    def preprocessing(self, sample_scaling: Scaling | None = None) -> Preprocessing:
        """`sample_scaling` was inferred from float samples. It ranks below a stated scaling, and above a guess."""
        chosen = self.stated or sample_scaling or self.guess
        usual = self._recorded or Preprocessing(bgr=self._usual_bgr and chosen != IMAGENET, resize=self._usual_resize)
        return replace(
            usual,
            mean=chosen.mean,
            std=chosen.std,
            bgr=usual.bgr if self.options.bgr is None else self.options.bgr,
            resize=self.options.resize or usual.resize,
        )

    def describe_inputs(self) -> str:
        return ", ".join(f"`{tensor.name}` {list(tensor.shape)}" for tensor in self.graph.inputs)

    def _resize_in_training(self, metadata: Mapping[str, str], family: str) -> Resize:
        """YOLO detectors letterbox. Ultralytics' and timm's classifiers resize the short side and crop the centre."""
        if metadata.get("task") == "classify":
            return "crop" if self._from_ultralytics else "stretch"
        if family.startswith("yolo") or self._from_ultralytics:
            return "letterbox"
        # A detector or a segmenter on one of timm's backbones needs the whole picture.
        classifies = [len(tensor.shape) for tensor in self.graph.outputs] == [2] and not self._has_picture_head
        names = (name for op in self.graph.ops for name in (*op.sources, *(x.name for x in op.inputs if x)))
        return "crop" if classifies and any(map(_TIMM_LAYER.search, names)) else "stretch"

    def _check_options(self) -> None:
        options = self.options
        if options.input_kind == "picture" and self.shape is None:
            raise UsageError(
                f"--input-kind picture does not fit a model that takes {self.describe_inputs()}.",
                "Leave it out. A picture model has one input, with a height, a width and 1 or 3 channels.",
            )
        if not (options.mean or options.std or options.bgr):
            return
        if self.shape is None:
            reason = f"the model takes {self.describe_inputs()}"
            if options.input_kind == "data":
                reason = "--input-kind data says that the input is none"
            raise UsageError(
                f"--mean, --std and --bgr are for pictures, and {reason}.",
                "Leave them out, and give samples that are already scaled.",
            )
        if self._recorded and self._recorded.built_in:
            raise UsageError(
                "This model has its mean, scale and channel order built in.",
                "Leave out --mean, --std and --bgr, or convert the source again with them.",
            )
        for option, numbers in (("--mean", options.mean), ("--std", options.std)):
            if numbers and len(numbers) not in (1, self.shape.channels):
                raise UsageError(
                    f"{option} has {len(numbers)} values, and the model's input has {self.shape.channels} channel(s).",
                    "Give one value, or one for each channel.",
                )
        if not options.force_scaling:
            scaling.require_pixel_units(options.mean, options.std)
