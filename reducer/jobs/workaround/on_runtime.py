"""A failure that the runtime hides is mended in a simulation. The result must work on the runtime too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from reducer.graph.case import Case
from reducer.jobs.workaround.failures import examined
from reducer.jobs.workaround.repair_loop import RepairLoop
from reducer.jobs.workaround.report import Found, Together
from reducer.jobs.workaround.samples import Sample
from reducer.session.baseline import Baseline
from reducer.session.session import Session


def held_to_runtime(
    session: Session, first: Baseline, samples: Sequence[Case], found: Found, is_right: Callable[[Case], bool] | None
) -> Found:
    """`session` has the user's own runtime, and `first` the failure that `found` cures.

    With `is_right`, which judges a model in the simulation, a failure on the runtime is cured too. One that is left
    goes into the proof.
    """
    report, model, tested = found.report, found.model, session.subject.runtime
    is_simulated = (judged := first.judge.subject.runtime) and judged.backend.is_evaluator and judged != tested
    if not (is_simulated and tested and model and report["model"]):
        return found
    on_runtime = replace(first, judge=replace(first.judge, subject=session.subject))
    fed = [Sample(sample).fed_to(model).replace(original=None, options=tested.options) for sample in samples]
    if not (second := next(filter(None, (examined(on_runtime, case) for case in fed)), None)):
        report["proof"]["on_runtime"] = len(fed)
        return found
    report["proof"]["fails"] = f"on {tested.shown}, {second.signature.brief}"
    if not is_right:
        return found
    session.progress.note(f"the changed model fails on {tested.shown}, so the search goes on: {second.signature.brief}")
    cure = RepairLoop.of(session, second, fed).run(second.answer.kind)
    more, setting = cure.report["model"], cure.report["setting"]
    if more and cure.model and is_right(cure.model):
        model, steps = cure.model, [*more["steps"], *report["model"]["steps"]]
        words = "; ".join(step["change"] for step in steps)
        report["model"].update({"change": words, "steps": steps, "extra_outputs": more["extra_outputs"]})
    elif setting:
        report["together"], report["model"] = Together(model=report["model"], setting=setting), None
    else:
        return found
    report["proof"].update({"fails": "", "on_runtime": len(fed)})
    return Found(report, model)
