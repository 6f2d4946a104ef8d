"""The strategies in order: from the user's options to the build that is written."""

from edgeport.options import Options
from edgeport.search.compression import DEFAULT_ERROR_SHARE
from edgeport.search.equivalent import best_variant_of_quantized
from edgeport.search.evaluate import Candidate, Evaluator
from edgeport.search.flash import within_flash_budget
from edgeport.search.placement import finest_build
from edgeport.search.plan import Plan


def best_build(evaluate: Evaluator, options: Options, error_share: float = DEFAULT_ERROR_SHARE) -> Candidate:
    """Advice calls this with changed options, so a user who follows the advice gets the build that it describes.

    `error_share` is how much error `--compress auto` may spend; see `compression.py`.
    """
    plan = Plan.of(options)
    if evaluate.lowered(plan).float_graph is None:
        return best_variant_of_quantized(evaluate, plan)
    return within_flash_budget(evaluate, finest_build(evaluate, options), error_share * (options.compress == "auto"))
