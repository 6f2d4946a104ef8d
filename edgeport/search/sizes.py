"""The input sizes that a search may try for a model on a board."""

from edgeport.checks.boards import firmware_layout, stock_firmware_reads
from edgeport.checks.subject import Subject
from edgeport.errors import UsageError
from edgeport.graph.layout import picture_input
from edgeport.heads import Detector
from edgeport.samples import InputSpec
from edgeport.search.evaluate import Evaluator
from edgeport.search.plan import Plan

Size = tuple[int, int]
"""(height, width)"""


def source_size(evaluate: Evaluator) -> Size | None:
    """None for a model that takes no picture."""
    picture = picture_input(evaluate.network.graph)
    return picture[:2] if picture else None


def input_spec(evaluate: Evaluator) -> InputSpec:
    network = evaluate.network
    return InputSpec(network.graph, network.source_metadata, evaluate.job.options, network.family)


def input_sizes(evaluate: Evaluator, longest_side: int | None = None) -> list[Size]:
    """From the smallest up to `longest_side`, by default the source's. Empty if the size is not open to choice.

    A detector's follow the camera's proportions, so that no cycles go to a letterbox's borders, unless the stock
    firmware needs the source's.
    """
    options, own = evaluate.job.options, source_size(evaluate)
    if own is None or options.input_size or not input_spec(evaluate).takes_pictures:
        return []
    is_detector = isinstance(evaluate.network.head, Detector)
    step = 8 if min(own) < 64 else 32 if is_detector or min(own) >= 160 else 16
    proportions = [own]
    if options.camera and is_detector:
        proportions.insert(0, options.camera[::-1])
    for height, width in proportions:
        scales = [side / max(height, width) for side in range(2 * step, (longest_side or max(own)) + 1, step)]
        sizes = [(_nearest(height * scale, step), _nearest(width * scale, step)) for scale in scales]
        if (height, width) == own:
            sizes = sorted({*sizes, own}, key=area)
        others = [size for size in sizes if size != own and max(size) <= max(own)]
        if others and is_usable(evaluate, others[-1]):
            return sizes
    return []


def is_usable(evaluate: Evaluator, size: Size) -> bool:
    """Whether the model and its samples can have this size, and a stock firmware that read it still does."""

    def firmware_reads(size: Size | None) -> bool:
        model = evaluate.lowered(Plan(input_size=size))
        return stock_firmware_reads(model.findings + firmware_layout(Subject(model.graph, evaluate.job.target, "")))

    try:
        return firmware_reads(size) or not firmware_reads(None)
    except UsageError:
        return False


def area(size: Size) -> int:
    return size[0] * size[1]


def _nearest(length: float, step: int) -> int:
    return max(int(length / step + 0.5), 1) * step
