"""The largest input that edgeport accepts. Each limit lies well above what an Ethos-U can run."""

from edgeport.errors import TooLarge

MODEL_BYTES = 2**31 - 1
TENSOR_ELEMENTS = 2**29
OPERATORS = 100_000
IMAGE_PIXELS = 128_000_000
INPUT_PIXELS = 4096 * 4096
"""Of `--input-size`. Calibration at this size already takes many gigabytes of memory."""


def require_within(what: str, amount: int, limit: int, fix: str) -> None:
    """Refuse an `amount` past its `limit`. `what` reads like "The number of operators in model.onnx"."""
    if amount > limit:
        raise TooLarge(f"{what} is {amount:,}; the limit is {limit:,}.", fix)
