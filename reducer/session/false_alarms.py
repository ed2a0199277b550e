"""Failures of the original that are none."""

from __future__ import annotations

import itertools
from dataclasses import replace

from reducer.base.errors import DoesNotFail, ReducerError
from reducer.base.failure import Failure, Kind, Stage
from reducer.base.units import percent
from reducer.cause.inquiry import Inquiry
from reducer.cause.transform import decide_transform
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.trivial import trivial_case
from reducer.oracle.evidence import CauseKind
from reducer.oracle.signature import Signature
from reducer.oracle.simulation import Simulation
from reducer.session.original import OriginalRuns
from reducer.subjects.observation import Observation
from reducer.tracing.trace import Trace

_TF32_SEVERITY = 30.0
_ORDINARY_LOSS = 0.5  # Of an output's root mean square.
_TRIVIAL_RUNS = 3  # A check that fails at random may fail on anything once, but not every time.


def rule_out_tf32(runs: OriginalRuns, case: Case, signature: Signature) -> None:
    """TF32 rounding adds up over a deep model. It is no bug, and it goes away when TF32 is off."""
    difference, runtime = signature.failure.difference, runs.session.subject.runtime
    faint = difference and signature.failure.wrong_values and difference.severity < _TF32_SEVERITY
    if runtime and difference and faint and signature.plain and (exact := runtime.backend.without_tf32(case.options)):
        seen = runs.observe(case.replace(options=exact))
        if seen.passed and not seen.built_only:
            raise DoesNotFail(
                f"the model does not fail: its outputs differ by up to {difference.error:.3g} only through TF32 "
                f"rounding, and agree with tf32=0. To reduce that difference, use --runtime {runtime.name}:tf32=1"
            )


def rule_out_noise(runs: OriginalRuns, case: Case, seen: Observation, failure: Failure) -> Simulation | None:
    """Raise if each difference is small, and no more than the model makes of rounding. Else simulate another."""
    session, subject = runs.session, runs.session.subject
    if not (failure.difference and subject.gives_outputs):
        return None
    runner = session.runner(runs.timeout, Stage.RUN)
    first = Simulation.of(subject, runner, Candidate(case, Trace(runner, case)), failure)
    others = (Simulation(first.runs, other) for other in seen.failures if other is not failure)
    may_pass = subject.tolerance.automatic and not (session.settings.fail or session.settings.expected)
    may_pass = may_pass and all(other.difference for other in seen.failures)  # A tool's output may be invalid too.
    session.progress.begin("measure the model's own noise")
    real = next((each for each in (first, *others) if not each.is_harmless), None) if may_pass else first
    if real is None:
        tested = subject.runtime and subject.runtime.shown
        raise DoesNotFail(
            f"the model does not fail on {tested}: its outputs differ from those of {subject.reference} by "
            f"{percent(failure.difference.spread)} of their size, and the model makes as much of ordinary "
            f"{'quantisation' if first.runs.quantises else 'rounding'}. To reduce that, add --fail mismatch"
        )
    if real.is_affordable and (cause := real.verdict.cause):
        session.progress.note(f"measured on the whole model, the cause is {cause}, and no fault of the runtime")
    return real


def rule_out_broken_tool(runs: OriginalRuns, case: Case, signature: Signature) -> None:
    """A transform that raises alike on any model has been given a bad keyword, or is itself broken."""
    failure, trivial = signature.failure, trivial_case(case).replace(options=case.options)
    if (
        failure.stage is Stage.TRANSFORM
        and failure.kind is Kind.ERROR
        and signature.find(runs.observe(trivial), trivial)
    ):
        tool = runs.session.subject.runtime
        raise ReducerError(
            f"{tool and tool.shown} fails in the same way on a trivial one-node model, so look at the "
            f"transform and its keywords, and not at the model: {failure.message[:400]}"
        )


def rule_out_ordinary_loss(runs: OriginalRuns, case: Case, failure: Failure) -> None:
    """Raise if a transform that narrows the model misses our own choice of metric by no more than that costs."""
    session, subject, found = runs.session, runs.session.subject, failure.difference
    if not (subject.runtime and subject.tolerance.automatic and found and found.metric and not session.settings.fail):
        return
    inquiry = Inquiry(
        subject, subject.runtime, session.runner(runs.timeout, Stage.RUN), case, case, failure, runs.timeout
    )
    session.progress.begin("measure what the conversion loses")
    if found.spread <= _ORDINARY_LOSS and decide_transform(inquiry).kind is CauseKind.ROUNDING:
        raise DoesNotFail(
            f"the model does not fail on {subject.runtime.shown}: its outputs move by {percent(found.spread)} of "
            f"their size, which is the ordinary loss of a narrower type. To reduce that, add --metric {found.metric}"
        )


def rule_out_broken_check(runs: OriginalRuns, case: Case, signature: Signature) -> Signature:
    """Return a signature that a trivial model does not match. If need be, it holds the check to its last line too."""
    if not runs.session.subject.may_ignore_the_model:
        return signature
    trivial = trivial_case(case)
    for held in (signature, replace(signature, demands=replace(signature.demands, same_last_line=True))):
        found = (held.find(runs.observe(trivial, attempt), trivial) for attempt in range(_TRIVIAL_RUNS))
        if len(failures := list(itertools.takewhile(bool, found))) < _TRIVIAL_RUNS:
            return held
    assert failures[0]
    said = "".join(f"\n  {line}" for line in failures[0].log.strip().splitlines()[-5:])
    raise ReducerError(
        f"the check command fails in the same way ({failures[0].code}) on a trivial one-node model, so it "
        "does not test the model. It must exit 0 when the failure is absent; {} stands for the candidate, "
        f"and --fail-regex can tell the failure from other errors.{said}"
    )
