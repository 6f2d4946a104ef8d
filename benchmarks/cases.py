"""The shared Keras and ONNX models, how each is fed, and the samples that both routes get."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.measure import CALIB, SHARED, VAL
from edgeport.graph.layout import ImageShape
from edgeport.manifest import Preprocessing
from edgeport.samples import fit, read_picture

CALIBRATING, JUDGING = 32, 8
UNIT, RAW = Preprocessing(), Preprocessing(std=(1.0,))
SIGNED, ULTRAFACE = Preprocessing((127.5,), (127.5,)), Preprocessing((127.0,), (128.0,))


def pixels(folder, shape, preprocessing, count=None):
    """[count, 1, height, width, channels], as uint8 RGB or grey."""
    files = sorted((folder / "images").iterdir())[:count]
    return np.stack([fit(read_picture(file), ImageShape(*shape, False), preprocessing)[0] for file in files])


def scaled(stored, preprocessing):
    ordered = stored[..., ::-1] if preprocessing.bgr else stored
    return ((ordered - np.float32(preprocessing.mean)) / np.float32(preprocessing.std)).astype(np.float32)


def pictures(folder, shape, preprocessing):
    return scaled(pixels(folder, shape, preprocessing), preprocessing)


def real_outputs(runner, samples):
    """Each output's real values, stacked over the samples."""
    return [np.stack(values) for values in zip(*(runner.real(*sample) for sample in samples), strict=True)]


def quantization_snr(float_graph, expected, got):
    """The worst output's SNR. Score logits are compared within the range in which their sigmoid is not saturated."""

    def snr(tensor, *pair):
        floor = tensor.logit_range[0] if tensor.logit_range else -np.inf
        return worst_snr(*([np.clip(values, floor, -floor)] for values in pair))

    return min(snr(*each) for each in zip(float_graph.outputs, expected, got, strict=True))


def worst_snr(expected, got):
    """In dB, and at most 99. Converters reorder outputs and their axes, so each is compared with what fits it best."""

    def snr(wanted, given):
        wanted = wanted.astype(np.float64).ravel()
        return 10 * np.log10(np.sum(wanted**2) / np.sum((given.ravel() - wanted) ** 2))

    layouts = [*got, *(np.moveaxis(values, -1, 2) for values in got if values.ndim > 3)]
    with np.errstate(divide="ignore", invalid="ignore"):
        best = [max((snr(x, y) for y in layouts if y.size == x.size), default=-99) for x in expected]
    return round(float(np.clip(np.nan_to_num(min(best)), -99, 99)), 2)


@dataclass(frozen=True)
class Case:
    file: str
    inputs: dict[str, tuple[int, ...]]
    """Each input's shape for one sample. A picture's is (height, width, channels)."""
    preprocessing: Preprocessing | None = None
    data: str | None = None
    """A labelled set in ../shared/data. Without one, pictures are COCO's and other inputs are seeded noise."""
    noise: float = 1.0
    fixed: dict[str, float] = field(default_factory=dict)
    size: int | None = None
    """The picture's size, where the model leaves it open."""
    onnx2tf: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return SHARED / "models" / self.file

    @property
    def labelled(self):
        return self.data and SHARED / "data" / self.data / "val.npz"

    @property
    def options(self):
        """edgeport's keyword arguments."""
        options = {"input_size": self.size, "fix_input": self.fixed}
        if scaling := self.preprocessing:
            options |= {"mean": scaling.mean, "std": scaling.std, "bgr": scaling.bgr}
        return options

    def samples(self, judging=False):
        """By input name, stacked along a new first axis: pixels for a picture, and real values otherwise."""
        name, shape = next(iter(self.inputs.items()))
        count = JUDGING if judging else CALIBRATING
        if self.data:
            values = np.load(self.labelled)["x"][:count] if judging else np.load(self.labelled.with_name("calib.npy"))
            return {name: values[:, None]}
        if self.preprocessing:
            return {name: pixels(VAL if judging else CALIB, shape, self.preprocessing, count)}
        rng = np.random.default_rng(judging)
        return {
            name: rng.normal(0, self.noise, (count, *shape)).astype(np.float32) for name, shape in self.inputs.items()
        }

    def real(self, judging=False):
        """The samples as the source model takes them, but with pictures as NHWC."""
        samples = self.samples(judging)
        return {name: scaled(x, self.preprocessing) if self.preprocessing else x for name, x in samples.items()}


_RAW_BGR = Preprocessing(std=(1.0,), bgr=True)
_NMS = {"max_output_boxes": 100, "iou_threshold": 0.3, "score_threshold": 0.5}
CASES = [
    Case("keras/pretrainedResnet.h5", {"input": (32, 32, 3)}, RAW, "cifar10"),
    Case("keras/kws_ref_model", {"input": (1, 49, 10, 1)}, data="kws"),
    Case("keras/vww_96.h5", {"input": (96, 96, 3)}, UNIT),
    Case("keras/mnist_resnet.h5", {"input": (28, 28, 1)}, UNIT),
    Case("keras/har_model.keras", {"input": (1, 128, 9)}, noise=0.5),
    Case("onnx/mnist_opset8.onnx", {"Input3": (28, 28, 1)}, UNIT),
    Case("onnx/mobilenet_v2_0.35_128.onnx", {"input_1": (128, 128, 3)}, SIGNED, onnx2tf=("-b", "1")),
    Case("onnx/SqueezeNet_fp16.onnx", {"data_0": (224, 224, 3)}, RAW),
    Case("onnx/super_resolution.onnx", {"input": (224, 224, 1)}, UNIT, onnx2tf=("-b", "1")),
    Case("onnx/selfie_segmentation_landscape.onnx", {"input_1:0": (144, 256, 3)}, UNIT, onnx2tf=("-kt", "input_1:0")),
    Case(
        "onnx/silero_vad_openvino_16k.onnx",
        {"input": (1, 576), "state": (2, 1, 128)},
        noise=0.1,
        onnx2tf=("-kat", "state"),
    ),
    Case(
        "onnx/point_history_lstm.onnx",
        {"input": (1, 32)},
        noise=0.1,
        fixed={"score_threshold": 0.5},
        onnx2tf=("-b", "1"),
    ),
    Case("onnx/version-RFB-320.onnx", {"input": (240, 320, 3)}, ULTRAFACE),
    Case("onnx/version-RFB-320_without_postprocessing.onnx", {"input": (240, 320, 3)}, ULTRAFACE),
    Case("onnx/blazeface_front_e2e.onnx", {"input": (128, 128, 3)}, UNIT, fixed=_NMS),
    Case(
        "onnx/yunet_n_dynamic.onnx",
        {"input": (320, 320, 3)},
        _RAW_BGR,
        size=320,
        onnx2tf=("-ois", "input:1,3,320,320"),
    ),
    Case("onnx/FastestDet.onnx", {"input.1": (352, 352, 3)}, Preprocessing(bgr=True)),
    Case("onnx/yolox_nano.onnx", {"images": (416, 416, 3)}, Preprocessing(std=(1.0,), bgr=True, resize="letterbox")),
]
