"""Is a mismatch a wrong result, or rounding that the model amplifies?"""

from __future__ import annotations

from dataclasses import dataclass

from reducer.base.failure import Difference
from reducer.compare.outputs import worst_error
from reducer.edits.precision import ULP, nudged, widened
from reducer.graph.case import Case
from reducer.graph.tensor import Tensor
from reducer.oracle.evidence import RoundingVerdict
from reducer.subjects import references
from reducer.subjects.runs import RunOptions
from reducer.subjects.subject import Subject
from reducer.tracing.trace import ReferenceRunner

# A runtime rounds at every step, and the nudge only at the start, so this share of the mismatch is enough.
_SHARE = 1 / 20
_FLOAT64_SECONDS = 30.0


@dataclass(frozen=True)
class Evidence:
    """Each figure is a share of the mismatch, or None if it could not be had."""

    response: float | None  # How far the reference moves when inputs and weights move by one ulp.
    float64: float | None  # How far the reference is from the same graph in float64.
    exact: bool = False  # The model has no float input or weight.

    @property
    def verdict(self) -> RoundingVerdict:
        shares = [share for share in (self.response, self.float64) if share is not None]
        if not shares:
            return RoundingVerdict.WRONG if self.exact else RoundingVerdict.UNDECIDED
        return RoundingVerdict.ROUNDING if max(shares) >= _SHARE else RoundingVerdict.WRONG

    def __str__(self) -> str:
        facts = []
        if self.response is not None:
            facts.append(f"a one-ulp change of the inputs moves the reference by {_percent(self.response)}")
        if self.float64 is not None:
            facts.append(f"the reference differs from a float64 run by {_percent(self.float64)}")
        absent = "there is no float to round" if self.exact else "neither a nudged nor a float64 run was possible"
        return "; ".join(facts) or absent


def weigh(
    subject: Subject,
    runner: ReferenceRunner,
    case: Case,
    found: Difference,
    options: RunOptions,
    thorough: bool = False,
) -> Evidence:
    baseline = subject.expected(case, options)
    if baseline is None or subject.reference is None or found.output not in baseline.outputs:
        return Evidence(None, None)
    expected = baseline.outputs[found.output]
    mismatch = found.severity if found.atol or found.rtol else found.error

    def share(other: Tensor | None) -> float | None:
        return None if other is None else min(worst_error(other, expected, found) / mismatch, 1e9)

    ulp = ULP[subject.tolerance.precision(case, found.output, expected.dtype)]
    variants = [nudged(case, runner.store, ulp, seed) for seed in range(6 if thorough else 1)]
    runs = [subject.expected(variant, options) for variant in variants if variant]
    responses = [moved for run in runs if run and (moved := share(run.outputs.get(found.output))) is not None]
    wide = None
    if thorough and runs:
        variant, brief = widened(case, runner.store), RunOptions(_FLOAT64_SECONDS)
        run = references.first_outputs(runner.executor, runner.references, variant, brief)
        wide = share(run.outputs.get(found.output)) if run else None
    return Evidence(max(responses, default=None), wide, exact=not runs)


def _percent(share: float) -> str:
    amount = "less than 0.1%" if share < 0.001 else f"{100 * share:.3g}%" if share < 9 else "many times the size"
    return f"{amount} of the mismatch"
