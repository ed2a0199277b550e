"""Repair a model that was exported in training mode. Its outputs are random, so there is nothing to reduce."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reducer.base.errors import DoesNotFail, ReducerError
from reducer.base.failure import Stage, StepName
from reducer.bundle import causes
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.jobs.workaround.repairs.constants import in_eval_mode
from reducer.jobs.workaround.report import Found, ModelChange, Proof, Step, WorkaroundReport, node_names
from reducer.jobs.workaround.samples import Sample, Source, fresh_samples
from reducer.judge.evidence import Answer, Reason
from reducer.search.journal import Journal
from reducer.session.baseline import find_baseline
from reducer.session.session import Session, default_timeout
from reducer.subjects import references
from reducer.subjects.runs import RunOptions
from reducer.tracing import tools
from reducer.tracing.trace import Trace

_WORDS = "switch it from training to inference, as model.eval() before the export would"


def in_evaluation(session: Session, samples: Sequence[Case], stop: ReducerError) -> Found | None:
    """None unless the model then passes the check that `stop` ended, and a check on fresh inputs."""
    runner = session.runner(default_timeout(samples[0], None), Stage.RUN)
    if not (found := in_eval_mode(Candidate(samples[0], Trace(runner, samples[0])))):
        return None
    given = [Sample(each).fed_to(found[0]) for each in samples]
    options = RunOptions(runner.timeout)
    fresh = fresh_samples(
        session, given[0], lambda case: references.first_outputs(runner.executor, runner.references, case, options)
    )
    unrecorded = replace(session, settings=replace(session.settings, expected=None))
    if not (_passes(session, given) and all(_passes(unrecorded, [each.case]) for each in fresh)):
        return None
    nodes, sizes = node_names(found[1]), sum(each.source is Source.SIZES for each in fresh)
    report = WorkaroundReport(
        model=ModelChange(
            change=_WORDS, nodes=nodes, extra_outputs=[], seconds=None, steps=[Step(change=_WORDS, nodes=nodes)]
        ),
        setting=None,
        tried=[],
        compared=True,
        original_seconds=None,
        cause=stop.details.get("cause") or causes.record(Answer(Reason.TRAINING_MODE, StepName.EXPORT)),
        proof=Proof(
            given=len(given),
            fresh=len(fresh) - sizes,
            sizes=sizes,
            on_runtime=len(given) + len(fresh),
            has_inputs=bool(given[0].feeds),
            objection=tools.objection(session.executor, given[0]),
        ),
    )
    return Found(report, given[0])


def _passes(session: Session, samples: Sequence[Case]) -> bool:
    try:
        find_baseline(session, samples, Journal())
    except ReducerError as ending:
        return isinstance(ending, DoesNotFail)
    return False
