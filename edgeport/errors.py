"""The errors that edgeport raises. A class's name gives its code, and its docstring is its `edgeport explain` page."""

import inspect
import re
from collections.abc import Mapping, Sequence

from edgeport.findings import PAGES, Finding


class EdgeportError(Exception):
    """A failure with a cause that the user can act on."""

    exit_status = 1
    code = "error"

    def __init__(
        self,
        message: str,
        fix: str,
        *,
        ops: Mapping[str, int] | None = None,
        layers: Sequence[str] = (),
        details: Sequence[str] = (),
        rerun: Sequence[str] = (),
    ) -> None:
        super().__init__(f"{message} {fix}")
        self.message = message
        self.fix = fix
        location = dict(ops or {}), tuple(layers), tuple(details)
        self.findings = [Finding(message, fix, *location, tuple(rerun), code=self.code, severity="error")]

    def __init_subclass__(cls) -> None:
        cls.code = re.sub(r"(?<!^)(?=[A-Z])", "-", cls.__name__).lower()
        PAGES[cls.code] = ("error", inspect.getdoc(cls) or "")


class UsageError(EdgeportError):
    """The command cannot start as it was given.

    An option has a value that makes no sense for this model, or a path cannot be used. The message names which.
    """

    exit_status = 2


class UnreadableModel(UsageError):
    """The file is missing, damaged, or not the kind of model that its name says.

    Common causes are an interrupted download, a Git LFS pointer in place of the file, a saved web page, and an ONNX
    file whose external weights were left behind. Fetch or export the model again.
    """


class BadSamples(UsageError):
    """The samples or their labels are missing, unreadable, or of a shape that the model does not take.

    Give a folder of images, an Ultralytics `data.yaml`, or a `.npy` or `.npz` file whose first axis counts samples
    and whose other axes are the source model's input. A model of sound or sensor data may have WAV, FLAC or CSV files.
    """


class MissingExtra(UsageError):
    """This kind of model needs an optional package that is not installed.

    The message has the install command.
    """


class TooLarge(UsageError):
    """The input is past one of edgeport's size limits.

    The limits lie well above anything that an Ethos-U can run, so this is usually the wrong file or a damaged one.
    """


class OutOfMemory(UsageError):
    """The computer that runs edgeport has too little memory for this model at this size.

    Calibration holds a float copy of every layer's output, so the need grows with the input's height times its width.
    This is not about the board's memory. Use a smaller input, close other programs, or raise the limit of the container
    or of `ulimit -v`.
    """

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(
            message,
            "Use a smaller input (--input-size, for a model that takes pictures), or give edgeport more memory. No "
            "file was changed.",
            details=detail.splitlines(),
        )


class ModelError(EdgeportError):
    """The model was read, and cannot be taken to the NPU as it is.

    The message names the cause and the fix.
    """


class Rejected(ModelError):
    """The run ended with findings that are errors, or with warnings under `--strict`.

    Nothing was written. Each finding has a code and a page of its own.
    """

    def __init__(self, findings: Sequence[Finding]) -> None:
        first = next(finding for finding in findings if finding.severity == "error")
        super().__init__(first.message, first.fix)
        self.findings = list(findings)


class UnsupportedOperator(ModelError):
    """The model uses operators that edgeport cannot turn into int8 TFLite.

    All of them are listed at once, with their nodes. If they are post-processing, cut them off with `--cut-at`.
    Otherwise replace them in the model, or try `--frontend onnx2tf`.
    """


class NonFiniteWeights(ModelError):
    """Weights, or the values that they produce, are NaN or infinite.

    This is what a diverged training run or an overflowing float16 export leaves behind. No scale can represent such
    values. Export an earlier checkpoint, in float32.
    """


class ImportMismatch(ModelError):
    """The float graph that edgeport built does not compute what the source model computes.

    Every conversion runs both on the same input and stops if they differ, naming the first node that does. This is a
    fault in edgeport. For an ONNX model, `--frontend onnx2tf` or another opset often avoids the node.
    """


class OverBudget(ModelError):
    """No weights that edgeport tried bring the compiled file under `--flash-budget`.

    Coarser weights roughly halve a model before its accuracy goes. Biases, lookup tables and commands do not shrink.
    """


class VelaFailed(ModelError):
    """Vela crashed, refused the model, or is not a version that edgeport supports.

    The message has Vela's version and the end of its log; `--verbose` prints all of it.
    """


class FusionFailed(ModelError):
    """A fused activation's lookup table could not be placed in the compiled model.

    edgeport compiles a placeholder operator and then overwrites its table with the real one, and stops unless it
    finds each table exactly once. `--no-fuse` avoids this, at a cost in cycles.
    """


class CannotRun(ModelError):
    """The model cannot be executed on this computer.

    LiteRT has no kernel for one of its operators or would abort in one, or its command stream is corrupt or uses
    something that the simulator does not model. The message names which.
    """


class Crashed(EdgeportError):
    """A native library ended the process, and the message says which.

    LiteRT's integer kernels abort, with no message, on scales or values that their fixed-point arithmetic cannot hold.
    The causes that edgeport knows are reported beforehand as `cannot-run`, with the layer's name. Earlier output files
    stay as they were. `--debug` shows where it happened.
    """


class InternalError(EdgeportError):
    """edgeport itself failed, in a way that it has no better message for.

    No file was changed. `--debug` shows the traceback, which a bug report needs.
    """

    def __init__(self, cause: Exception) -> None:
        super().__init__(
            f"edgeport itself failed: {type(cause).__name__}: {cause}",
            "Run the command again with --debug, and report the traceback. No file was changed.",
        )
