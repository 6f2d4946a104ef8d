"""Rules about Flex, custom and control flow operators."""

from collections.abc import Iterator

from edgeport.checks.advice import with_best_fix
from edgeport.checks.subject import Subject, about, kinds
from edgeport.checks.tflm import CUSTOM_KERNELS
from edgeport.findings import Observation, rule
from edgeport.graph import Op
from edgeport.graph.ops import op_types
from edgeport.npu import is_npu_op

CONTROL_FLOW = op_types("IF", "WHILE")


@rule("error", phase="operators")
def flex_operator(subject: Subject) -> Iterator[Observation]:
    """The model has Flex operators: pieces of TensorFlow that the converter could not express in TFLite.

    They need the whole TensorFlow runtime, which no microcontroller has. The usual source is a recurrent layer exported
    with a dynamic batch, which becomes a loop over `FlexTensorList` operators.

    Convert the Keras or ONNX source with `edgeport convert`, which fixes the batch. Otherwise replace the layer, and
    export without `SELECT_TF_OPS`.
    """
    if ops := [op for op in subject.ops if op.custom_code.startswith("Flex")]:
        yield about(
            ops,
            f"The model has Flex operators ({kinds(ops)}). They need all of TensorFlow, so they run neither on the "
            "NPU nor in TensorFlow Lite Micro.",
            "Convert the Keras or ONNX source instead: `edgeport convert SOURCE --calib SAMPLES`",
        )


@rule("warning", phase="operators")
def control_flow(subject: Subject) -> Iterator[Observation]:
    """The model has a loop or a branch (WHILE or IF).

    The CPU runs these and calls the NPU for each pass of the body, and Vela's estimate knows nothing of how many passes
    there are. They usually come from a recurrent layer or from non-maximum suppression.

    Unroll the loop when you export (`unroll=True` in Keras), or cut post-processing off with `--cut-at`.
    """
    if ops := [op for op in subject.ops if op.type in CONTROL_FLOW]:
        yield about(
            ops,
            f"The model has control flow ({kinds(ops)}). It runs on the CPU, and the estimate cannot tell how often "
            "its body runs.",
            "Export with a fixed batch and the loop unrolled, or cut the model before it with --cut-at.",
        )


@rule("error", phase="operators")
def custom_operator(subject: Subject) -> Iterator[Observation]:
    """The model has a custom operator that TensorFlow Lite Micro does not ship.

    Vela passes it through to the CPU, and the firmware then fails to load the model unless it registers a kernel of its
    own under that name.

    If the operator is post-processing, cut the model before it with `--cut-at` and do that step in the firmware.
    Otherwise build it from standard layers.
    """
    if ops := [op for op in subject.ops if is_unknown_custom(op) and not op.custom_code.startswith("Flex")]:
        observation = about(
            ops,
            f"Neither the NPU nor TensorFlow Lite Micro has a kernel for the custom operator {kinds(ops)}, so the "
            "firmware cannot load the model.",
            "Replace it with standard layers.",
        )
        yield with_best_fix(observation, subject, ops)


def is_unknown_custom(op: Op) -> bool:
    return op.type == "CUSTOM" and not is_npu_op(op) and op.custom_code not in CUSTOM_KERNELS
