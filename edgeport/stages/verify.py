"""Stages that judge a build: its agreement with float, the checks, the simulator, and scores on labelled data."""

from edgeport import checks
from edgeport.build import Accuracy
from edgeport.checks import conversion as rules
from edgeport.errors import OverBudget
from edgeport.evaluate import Scores, agreement, score_graph
from edgeport.evaluate.agreement import judge_agreement
from edgeport.findings import Finding
from edgeport.job import Job
from edgeport.model import Model
from edgeport.npu import Compiled
from edgeport.quantize import layer_errors
from edgeport.quantize.layer_errors import MOST_SAMPLES
from edgeport.runtime import side_threads
from edgeport.samples import Lazy
from edgeport.samples.streaming import recordings_of
from edgeport.simulate import Verification, verify


def measure_accuracy(model: Model, job: Job) -> Accuracy | None:
    """What quantization cost, at the outputs and in each layer. None for a source that was quantized already."""
    if model.float_graph is None or model.quantizer is None:
        return None
    graphs, calibrating = (model.float_graph, model.graph), model.calibration_samples
    with side_threads(1) as pool:
        errors = pool.submit(layer_errors, model.quantizer.graph, model.graph, list(model.samples[:MOST_SAMPLES]))
        if model.generated:
            agreed = agreement(*graphs, model.head, model.samples, True, job.progress)
        else:
            unseen = [] if model.samples is calibrating else model.samples
            agreed = judge_agreement(*graphs, model.head, unseen, calibrating, job.progress)
    held_out = not model.generated and model.samples is not calibrating
    return Accuracy(model.float_graph, len(calibrating), model.generated, held_out, agreed, errors.result())


def check_build(model: Model, compiled: Compiled, job: Job) -> list[Finding]:
    """Run every check on the bytes that will be written, whatever the search made of the constraints."""
    if "flash budget" in compiled.violations(job.constraints):
        raise OverBudget("The compiled file is larger than the flash budget.", "Raise --flash-budget.")
    return [
        *rules.assumed_classifier(model.head),
        *rules.assumed_state(model.graph),
        *checks.check_graph(model.graph, job.target, job.source_name),
        *checks.check_compiled(model.graph, compiled, job.target, job.source_name),
        *rules.post_processing_cut(model.remainder, job.name),
    ]


def simulate(model: Model, compiled: Compiled, job: Job) -> Verification:
    """Run the NPU's command stream in the simulator, and compare each layer with the int8 graph."""
    if not job.options.verify:
        return Verification("not verified", "--no-verify was given")
    job.progress("Verifying", 0, 1)
    return verify(model.graph, compiled.graph, Lazy(model.samples, model.graph.stored), recordings_of(model.samples))


def score(model: Model, job: Job) -> Scores | None:
    """A float or integer model's scores on `--data`, if that was given."""
    if job.options.data is None:
        return None
    return score_graph(model.graph, model.head, model.preprocessing, job.options.data, progress=job.progress)
