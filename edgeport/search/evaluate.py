"""Turn a plan into a build. This is the only route from the cut network to Vela.

Each stage is memoised on the fields of the plan that it and the stages before it read. So a plan that changes only the
weights repeats no calibration, and one that changes only the schedule repeats no quantization.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import wraps
from threading import Event
from typing import Any, TypeVar

from edgeport import stages
from edgeport.build import Accuracy
from edgeport.errors import FusionFailed, VelaFailed
from edgeport.evaluate import Scores
from edgeport.frame import frame_time
from edgeport.graph import write_tflite
from edgeport.job import Job
from edgeport.model import Model
from edgeport.npu import Compiled
from edgeport.quantize import Quantizer
from edgeport.search.plan import Plan
from edgeport.simulate import Verification

T = TypeVar("T")
Calibrations = dict[tuple[bytes, Plan], Quantizer | None]
_CALIBRATIONS_KEPT = 8
_FIELDS = [field.name for field in fields(Plan)]


@dataclass(frozen=True)
class Candidate:
    """A plan, its integer model, and what Vela made of that."""

    plan: Plan
    model: Model
    compiled: Compiled


def _reads_up_to(last_field: str) -> Callable[[Callable[["Evaluator", Plan], T]], Callable[["Evaluator", Plan], T]]:
    """Memoise a stage on the plan's fields up to this one. It is given a plan without the later ones."""
    names = _FIELDS[: _FIELDS.index(last_field) + 1]

    def memoise(stage: Callable[["Evaluator", Plan], T]) -> Callable[["Evaluator", Plan], T]:
        @wraps(stage)
        def memoised(evaluator: "Evaluator", plan: Plan) -> T:
            key = (stage, Plan(**{name: getattr(plan, name) for name in names}))
            if key not in evaluator._memo:
                evaluator._memo[key] = stage(evaluator, key[1])
            result: T = evaluator._memo[key]
            return result

        return memoised

    return memoise


class Evaluator:
    """`evaluate = Evaluator(network, job)`, and then `evaluate(plan)`."""

    def __init__(self, network: Model, job: Job, calibrations: Calibrations | None = None) -> None:
        """Evaluators of one network for different boards may share their `calibrations`."""
        self.network, self.job, self._calibrations = network, job, calibrations
        self._memo: dict[tuple[object, Plan], Any] = {}
        self._compiled: dict[Plan, Candidate | VelaFailed | FusionFailed] = {}

    def __call__(self, plan: Plan) -> Candidate:
        return self.all([plan])[0]

    def check_labels(self) -> None:
        """Score the float model before anything is built, so that unusable `--data` fails at once."""
        if self.job.options.data:
            self.float_scores(Plan.of(self.job.options))

    def forget_builds(self) -> None:
        """Free the memory of the input sizes that were built. A size that was only lowered may be built next."""
        built = {plan.input_size for plan in self._compiled}
        self._memo = {key: result for key, result in self._memo.items() if key[1].input_size not in built}
        self._compiled.clear()

    def all(self, plans: Sequence[Plan], with_accuracy: bool = False) -> list[Candidate]:
        """Compile several plans side by side. Those on which Vela fails are left out, unless that is all of them.

        `with_accuracy` measures the first one's accuracy while Vela runs.
        """
        self.checked(plans[0])
        models = {plan: self.rewritten(plan) for plan in plans if plan not in self._compiled}
        cancel = Event()

        def attempt(plan: Plan) -> Candidate | VelaFailed | FusionFailed:
            try:
                compiled = stages.compile(
                    models[plan], self.job, plan.fuse, plan.optimise, plan.arena_cache_size, cancel
                )
            except (VelaFailed, FusionFailed) as error:
                return error
            return Candidate(plan, models[plan], compiled)

        if models:
            self.job.progress("Compiling with Vela", 0, 1)
            with ThreadPoolExecutor(min(len(models), os.cpu_count() or 1)) as pool:
                try:
                    attempts = pool.map(attempt, models)
                    if with_accuracy:
                        self.accuracy(plans[0])
                    self._compiled.update(zip(models, attempts, strict=True))
                finally:
                    cancel.set()
        results = [self._compiled[plan] for plan in plans]
        if candidates := [result for result in results if isinstance(result, Candidate)]:
            return candidates
        raise next(result for result in results if not isinstance(result, Candidate))

    @_reads_up_to("input_size")
    def lowered(self, plan: Plan) -> Model:
        return stages.lower(stages.resize(self.network, plan.input_size, self.job), self.job)

    @_reads_up_to("input_size")
    def float_scores(self, plan: Plan) -> Scores | None:
        lowered = self.lowered(plan)
        return stages.score(lowered, self.job) if lowered.float_graph else None

    @_reads_up_to("sample_limit")
    def calibrated(self, plan: Plan) -> Model:
        lowered = self.lowered(plan)
        if self._calibrations is None:
            return stages.calibrate(lowered, plan.recipe, plan.sample_limit, self.job)
        # The graph's metadata holds the preprocessing, so equal graphs have equal samples.
        key = (hashlib.sha256(write_tflite(lowered.graph)).digest(), plan)
        if key not in self._calibrations:
            self._calibrations[key] = stages.calibrate(lowered, plan.recipe, plan.sample_limit, self.job).quantizer
        quantizer = self._calibrations[key]
        for oldest in list(self._calibrations)[:-_CALIBRATIONS_KEPT]:
            del self._calibrations[oldest]
        return replace(lowered, quantizer=quantizer)

    @_reads_up_to("int8_operators")
    def quantized(self, plan: Plan) -> Model:
        steps = dict(plan.weight_steps)
        return stages.quantize(
            self.calibrated(plan), steps, plan.per_tensor_layers, plan.int8_operators, plan.int16_tensors
        )

    @_reads_up_to("variant")
    def rewritten(self, plan: Plan) -> Model:
        if not plan.variant:
            return self.quantized(plan)
        return stages.rewrite(self.rewritten(replace(plan, variant=plan.variant[:-1])), plan.variant[-1], self.job)

    @_reads_up_to("variant")
    def checked(self, plan: Plan) -> None:
        """The pre-flight check, which a model must pass before Vela runs. Variants differ too little to check each."""
        stages.check_before_vela(self.rewritten(plan), self.job)

    @_reads_up_to("variant")
    def accuracy(self, plan: Plan) -> Accuracy | None:
        return stages.measure_accuracy(self.rewritten(plan), self.job)

    @_reads_up_to("variant")
    def scores(self, plan: Plan) -> Scores | None:
        return stages.score(self.rewritten(plan), self.job)

    def frame_ms(self, plan: Plan) -> float:
        """The time of a whole frame; the NPU's alone for a model that takes no picture."""
        candidate, job = self(plan), self.job
        model, compiled = candidate.model, candidate.compiled
        shape = model.graph.inputs[0].shape
        time = frame_time(shape, model.preprocessing, model.head, compiled, job.target, job.options.camera)
        return time.total_ms if time else compiled.milliseconds

    @_reads_up_to("arena_cache_size")
    def verification(self, plan: Plan) -> Verification:
        candidate = self(plan)
        return stages.simulate(candidate.model, candidate.compiled, self.job)
