"""Run one generated model, and get a second opinion before calling it a failure."""

from __future__ import annotations

from dataclasses import dataclass, replace

from reducer.edits.draft import Draft
from reducer.graph.case import Case
from reducer.graph.profile import guessed_profiles
from reducer.graph.scopes import all_nodes
from reducer.jobs.fuzz.identity import Bug
from reducer.jobs.fuzz.support import is_refusal
from reducer.oracle import rounding, tools
from reducer.oracle.runs import run_case
from reducer.oracle.runtime_probe import RuntimeProbe
from reducer.oracle.trace import Tracer, at_extent
from reducer.oracle.verdict import Failure, RunOptions
from reducer.search.optimisers import disabling

PASSED, REFUSED, INVALID, ROUNDING, KNOWN, FAILED = (
    "passed",
    "unsupported",
    "no second opinion",
    "rounding",
    "known",
    "failed",
)
_SLOW_FACTOR = 4


@dataclass(frozen=True)
class Trial:
    outcome: str
    case: Case
    failure: Failure | None = None


class Judge:
    def __init__(self, probe: RuntimeProbe, tracer: Tracer, timeout: float) -> None:
        self._probe = probe
        self._tracer = tracer
        self._question = RunOptions(timeout)

    def loads(self, case: Case) -> bool:
        """Whether TensorRT parses it, or another runtime makes a session of it, without a refusal."""
        question = replace(self._question, until="parse" if self._probe.runtime.backend == "trt" else "build")
        return not any(map(is_refusal, self.probe().observe(case, question).failures))

    def probe(self) -> RuntimeProbe:
        """A probe settles on one reference, and here each model may need another."""
        probe = self._probe
        return RuntimeProbe(self._tracer.executor, probe.runtime, list(probe.references), probe.tolerance)

    def run(self, case: Case, known: list[Bug]) -> Trial:
        probe, question = self.probe(), self._question
        case = self._with_profile(case)
        seen = probe.observe(case, question)
        if seen.failures and seen.failures[0].kind == "hang":
            seen = probe.observe(case, replace(question, timeout=_SLOW_FACTOR * question.timeout))
        if not seen.failures:
            return Trial(INVALID if seen.invalid else PASSED, case)
        failure = seen.failures[0]
        if is_refusal(failure):
            return Trial(REFUSED, case)
        if not self.is_sound(probe, case, failure):
            return Trial(INVALID, case)
        if failure.difference and failure.code == "values":
            evidence = rounding.weigh(probe, self._tracer, case, failure.difference, question, thorough=True)
            if evidence.verdict != rounding.WRONG or within_one_step(case, failure):
                return Trial(ROUNDING, case)
        return Trial(KNOWN if self.known_as(case, failure, known) else FAILED, case, failure)

    def known_as(self, case: Case, failure: Failure, known: list[Bug]) -> Bug | None:
        for bug in (
            bug
            for bug in known
            if bug.explains(failure, case) or (bug.optimisers and bug.failure.difference and failure.difference)
        ):
            if (
                not bug.optimisers
                or not self.probe().observe(disabling(case, sorted(bug.optimisers)), self._question).failures
            ):
                return bug
        return None

    def is_sound(self, probe: RuntimeProbe, case: Case, failure: Failure) -> bool:
        """The checker accepts it, and a reference computes finite results.

        An error that the same package gives unoptimised too is more likely the model's than the runtime's.
        """
        if tools.checks_passed(self._tracer.executor, case) < 2:
            return False
        expected = probe.expected(case, self._question)
        if expected is None:
            return not probe.references
        if (
            probe.reference
            and probe.reference.backend == "reference"
            and probe.runtime.backend == "ort"
            and failure.kind != "crash"
        ):
            return False  # onnx's evaluator alone is no witness: it rounds 16-bit floats at every step.
        return expected.executed and all(tensor.finite for tensor in expected.outputs.values())

    def _with_profile(self, case: Case) -> Case:
        """A range of shapes for TensorRT, if the model takes both its ends."""
        if "trt" not in self._probe.runtime.name or not case.dynamic or not self._tracer.references:
            return case
        profiles, executor = guessed_profiles(case, from_one=False), self._tracer.executor
        larger = {
            name: self._tracer.store.put(at_extent(case, name, profile.max)) for name, profile in profiles.items()
        }
        run = run_case(
            executor, self._tracer.references[0], case.replace(feeds={**case.feeds, **larger}), self._question
        )
        return case.replace(profiles=profiles) if run.executed else case


def within_one_step(case: Case, failure: Failure) -> bool:
    """Fused quantised kernels may round to the neighbouring level, by design."""
    found = failure.difference
    if not (found and found.stepped and failure.code == "values"):
        return False
    scales = {node.input[1] for node in all_nodes(case.model()) if node.op_type == "QuantizeLinear"}
    steps = [float(abs(s.tensor.array().astype(float)).max()) for s in Draft(case).slots() if s.name in scales]
    return bool(steps) and found.error <= 1.01 * (max(steps) if found.atol else 1)
