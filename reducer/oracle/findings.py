"""What else there is to say about a verified result."""

from __future__ import annotations

import numpy as np

from reducer.base.failure import ONLY_WHEN_ASKED, Difference, Failure, Kind, Stage, Wrong
from reducer.graph.case import Case
from reducer.graph.lineage import is_narrow
from reducer.graph.tensor import Tensor
from reducer.judge.errors import gaps, numbers
from reducer.judge.judge import Judge
from reducer.oracle.evidence import FAILS_TOO, Differences, Findings
from reducer.oracle.signature import Signature
from reducer.subjects import references
from reducer.subjects.runs import Run, RunOptions
from reducer.subjects.subject import Subject
from reducer.tracing.trace import ReferenceRunner

_BINS = 100
_WORST = 6
_MOST_ELEMENTS = 1 << 24


def gather(judge: Judge, runner: ReferenceRunner, case: Case, failure: Failure, timeout: float) -> Findings:
    options, difference = RunOptions(timeout), failure.difference
    found = Findings(elsewhere=_on_references(judge.subject, runner, case, failure, timeout))
    if failure.stage is Stage.RUN and failure.kind is not Kind.HANG and (run := judge.subject.run(case, options)):
        found["on_cpu"] = run.reply.result.get("on_cpu", [])
        if (
            difference
            and not difference.finite_in
            and judge.subject.references
            and (examined := judge.examined(case, options))
        ):
            sides = (each.get(difference.output) for each in (examined[1].actual, examined[1].expected))
            actual, expected = sides
            found["differences"] = _locate(actual, expected, difference) if actual and expected else None
    return found


def _on_references(
    subject: Subject, runner: ReferenceRunner, case: Case, failure: Failure, timeout: float
) -> dict[str, str]:
    if failure.kind in ONLY_WHEN_ASKED or failure.code == Wrong.DECLARATION:
        return {}
    if failure.difference:
        said = "gives NaN or Inf too" if failure.difference.finite_in else "runs, and gives the expected outputs"
        said += " when it computes in float32" * is_narrow(case.original or case)
        said = f"the original {said}" if case.original else said
        return {str(each.portable): said for each in subject.references[:1]}
    if subject.tool:
        return {str(each.portable): "the model runs as it is" for each in subject.references[:1]}
    others = [runtime for runtime in subject.references or runner.references if runtime != subject.runtime]
    runs = references.attempts(runner.executor, others, case, RunOptions(min(timeout, runner.timeout)))
    return {str(run.runtime.portable): _outcome(run, case) for run in runs}


def _outcome(run: Run, case: Case) -> str:
    if run.executed:
        return "passes"
    if "not_run" in run.reply.result:
        return "builds"
    if run.failure and run.failure.stops_the_run:
        return f"{FAILS_TOO} ({Signature.of(run.failure, case, run.runtime.backend.messages).brief})"
    return run.problem


def _locate(actual: Tensor, expected: Tensor, difference: Difference) -> Differences | None:
    a, b = actual.mapped().ravel()[:_MOST_ELEMENTS], expected.mapped().ravel()[:_MOST_ELEMENTS]
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype) or not a.size:
        return None
    gap = gaps(a, b, expected.dtype)
    allowed = difference.atol + (
        difference.rtol * np.nan_to_num(np.abs(numbers(b)), posinf=0) if difference.rtol else 0
    )
    if not difference.severity and a.dtype != object:  # NaN or Inf.
        gap = (~np.isfinite(a.astype(np.float64)) & np.isfinite(b.astype(np.float64))).astype(np.float64)
    wrong = gap > allowed
    worst = [at for at in np.argsort(-np.where(wrong, gap, 0), kind="stable")[:_WORST] if wrong[at]]
    return {
        "strip": [
            round(float(part.mean()), 3) or float(part.any()) / 1000
            for part in np.array_split(wrong, min(_BINS, a.size))
        ],
        "worst": [
            {
                "index": [int(n) for n in np.unravel_index(at, actual.shape)],
                "actual": str(a[at]),
                "expected": str(b[at]),
            }
            for at in worst
        ],
    }
