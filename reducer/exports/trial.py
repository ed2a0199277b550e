"""Hold an exported model against what the eager module gives, for one input."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Kind, Stage, Wrong
from reducer.exports.binding import record_of
from reducer.exports.worker import Answered
from reducer.graph.case import Case
from reducer.graph.load import load_verbatim
from reducer.graph.tensor import FLOATS, Tensor
from reducer.inputs.fit import check_shape
from reducer.judge.comparison import Comparison
from reducer.judge.evidence import CauseKind
from reducer.judge.recorded import compared_with
from reducer.sandbox.worker.exports import Raised
from reducer.session.session import Session, default_timeout
from reducer.subjects import references
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.tracing import tools

_STILL = 1e-4  # Of an output's size. The judge lets ten times as much pass.
_MOST_EVALUATED_NODES, _MOST_EVALUATED_BYTES, _EVALUATOR_SECONDS = 400, 4 << 20, 10.0


@dataclass(frozen=True)
class Trial:
    """At the stage `transform` the export raised, at `validate` its model does not run, and at `run` it is wrong."""

    failure: Failure | None = None
    kind: CauseKind = CauseKind.BUG  # The judge's blame.
    raised: Raised | None = None
    comparison: Comparison | None = field(default=None, repr=False)
    obstacle: str = ""  # Why nothing could be compared.

    @classmethod
    def of_error(cls, raised: Raised) -> Trial:
        return cls(Failure(Kind.ERROR, Stage.TRANSFORM, raised["type"], message=raised["message"]), raised=raised)


def load_export(path: str) -> Case:
    """It may have no node at all."""
    return Case.of(load_verbatim(Path(path)))


def against_eager(
    session: Session,
    case: Case,
    results: Sequence[Tensor],
    numbers: Collection[int] = (),
    exact_types: bool = False,
    is_whole: bool = False,
) -> Trial:
    """On the reference. Where another reference gives the module's outputs, the export is not at fault.

    Without `exact_types`, an output may be narrower or wider than the module's result.
    """
    try:
        for name, feed in case.tensor_feeds.items():
            check_shape(feed.shape, case.inputs[name])
    except ReducerError as error:
        return _does_not_run(str(error))
    options = RunOptions(session.settings.timeout or default_timeout(case, None))
    first, *others = references.working(session.executor, session.runtimes.trusted)
    run = run_case(session.executor, first, case, options)
    if not run.executed and (objection := tools.objection(session.executor, case)):
        return _does_not_run(" ".join(objection.split()))
    is_refused = (
        bool(run.failure and first.backend.messages.is_refusal(run.failure)) and run.reply.stage is not Stage.RUN
    )
    if run.executed:
        trial = _compared(session, case, run, results, numbers, exact_types, is_whole)
    else:
        trial = Trial(obstacle=run.problem) if is_refused or not run.failure else _does_not_run(run.problem)
    is_small = case.size.nodes <= _MOST_EVALUATED_NODES and case.size.bytes <= _MOST_EVALUATED_BYTES
    if is_refused or (trial.failure and run.executed and is_small):
        options = options if is_refused else replace(options, timeout=_EVALUATOR_SECONDS)
        if second := references.first_outputs(session.executor, others, case, options):
            opinion = _compared(session, case, second, results, numbers, exact_types, is_whole)
            return opinion if is_refused or not opinion.failure else trial
    return trial


def _does_not_run(message: str) -> Trial:
    return Trial(Failure(Kind.ERROR, Stage.VALIDATE, message=message))


def _compared(
    session: Session,
    case: Case,
    run: Run,
    results: Sequence[Tensor],
    numbers: Collection[int],
    exact_types: bool,
    is_whole: bool,
) -> Trial:
    if (record := record_of(case, results, numbers)) is None:
        message = f"the module has {len(results)} results, and the model {len(case.outputs)} outputs"
        return Trial(Failure(Kind.MISMATCH, Stage.RUN, Wrong.SHAPE, message=message))
    for name, value in record.items() if not numbers else ():
        got = run.outputs[name].mapped().dtype if name in run.outputs else value.dtype
        if got != value.dtype and (exact_types or (got.kind == "f") != (value.dtype.kind == "f")):
            message = f"'{name}' is {got}, and {value.dtype} in the module"
            return Trial(Failure(Kind.MISMATCH, Stage.RUN, Wrong.DTYPE, message=message))
    judge = session.judge(session.settings.timeout or default_timeout(case, None), case if is_whole else None)
    comparison = compared_with(judge, case, record, run)
    failure = next((each for each in comparison.failures if each.code != Wrong.DECLARATION), None)
    return Trial(failure, comparison.blame.kind if failure else CauseKind.BUG, comparison=comparison)


def against_module(trial: Trial, session: Session, truth: Answered, rounded: Callable[[], Answered | None]) -> Trial:
    """The judge measures the model's own rounding, which a wrong translation may be the one to amplify.

    So it is a bug after all if the module's outputs hold still when it is `rounded` otherwise.
    """
    settings = session.settings
    is_automatic = settings.atol is None and settings.rtol is None and not settings.metric
    is_open = trial.failure and trial.kind is not CauseKind.BUG and is_automatic
    if is_open and (other := rounded()) and are_near(other, truth, _STILL):
        return replace(trial, kind=CauseKind.BUG)
    return trial


def are_near(one: Answered, other: Answered, share: float = 1e-3) -> bool:
    """Whether no output differs by more than this share of its largest element."""
    return len(one.values) == len(other.values) and all(
        _is_near(a, b, share) for a, b in zip(one.values.values(), other.values.values(), strict=True)
    )


def _is_near(one: Tensor, other: Tensor, share: float) -> bool:
    a, b = one.array(), other.array()
    if a.shape != b.shape or one.dtype not in FLOATS:
        return bool(np.array_equal(a, b))
    a, b = a.astype(np.float64), b.astype(np.float64)
    return bool(np.allclose(a, b, 0, share * abs(b[np.isfinite(b)]).max(initial=0), equal_nan=True))
