"""Mend a model that has lost too much precision, and describe the result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from reducer.base.units import percent, plural
from reducer.compare.metric import Metric
from reducer.edits.precision import LARGEST
from reducer.graph.case import Case
from reducer.graph.node import Node
from reducer.graph.tensor import type_name
from reducer.jobs.workaround.precision.choice import Choice, choose
from reducer.jobs.workaround.precision.mix import Part
from reducer.jobs.workaround.precision.splice import Splice
from reducer.jobs.workaround.precision.study import Study
from reducer.jobs.workaround.precision.trial import Score, Trial
from reducer.jobs.workaround.precision.wording import shown
from reducer.jobs.workaround.report import (
    Converter,
    ModelChange,
    Precision,
    Quality,
    RankedNode,
    SettingChange,
    Step,
    WorkaroundReport,
)
from reducer.oracle.evidence import Cause, CauseKind
from reducer.session.session import Session

_CURVE_POINTS = 8
_GROSS = 0.5  # No rounding gives a node such a relative error of its own.


def keep_precise(session: Session, study: Study, strictly: bool = False) -> tuple[Case | None, WorkaroundReport] | None:
    """None unless precision is at fault, and some choice mends it. Also returns the model, if that was changed.

    `strictly` is for a failure that has been reduced: the tolerance that found it must be met, and no default metric.
    """
    progress, tolerance = session.progress, session.subject.tolerance
    by_default = tolerance.automatic and not strictly
    progress.begin("compare with the wide model")
    if not (goal := study.goal(replace(tolerance, metric=study.suited) if by_default else tolerance)):
        return None
    real, everyone = study.on_runtime(goal), list(range(len(study.samples)))
    if real.meets((), everyone, 1.0) or not (before := real.score((), missed := everyone[0])).ran:
        return None
    if not (strictly or study.case.original) and study.in_simulation(goal).score((), missed).excess < 1 / 16:
        return None  # Rounding is far too small to explain it.
    metric = goal.tolerance.metric
    for text in () if strictly else study.notes:
        progress.note(text)
    if by_default:
        progress.note(f"judging by --metric {metric}, which suits this precision")
    against = "the original" if study.case.original else "its run in fp32"
    progress.note(f"against {against}, the model has {shown(_quality(before, 1), str(metric) if metric else None)}")
    given, (steps, study) = study, study.prepared()
    tried = [missed] if study.simulates else everyone
    at_first = _quality(real.worst((), tried)[0], len(tried))
    if steps:
        real = study.on_runtime(goal)
        if real.meets((), everyone, 1.0) and study.holds_afresh(goal, (), missed):
            return study.built(()), _report(given, missed, model=_change(steps, study.seconds((), missed)))
    if not (choice := choose(study, goal, real, session.settings, progress)):
        progress.note("no choice of nodes to keep precise mends that")
        return None
    progress.begin("measure the result")
    case, hardest = study.built(choice.kept), choice.chosen_on[0]
    seconds, nodes = study.seconds(choice.kept, hardest), _nodes(choice.kept)
    report = _report(given, hardest)
    report["precision"] = _described(study, choice, real, metric, case, at_first)
    words = "keep it as it is in the original" if study.case.original else "run it in fp32"
    model = _change([*steps, Step(change=words, nodes=_labels(nodes))], seconds)
    setting = SettingChange(
        runtime=str(study.runtime.with_options(case.options)),
        options=dict(case.options),
        code=study.runtime.backend.option_code(case.options),
        seconds=seconds,
    )
    if not isinstance(study.mix, Splice):
        report["setting"] = setting
        return None, report
    if case.options == study.case.options:
        report["model"] = model
    else:
        report["together"] = {"model": model, "setting": setting}
    return case, report


def _report(study: Study, sample: int, model: ModelChange | None = None) -> WorkaroundReport:
    return WorkaroundReport(
        model=model, setting=None, tried=[], compared=True, original_seconds=study.seconds((), sample)
    )


def _change(steps: list[Step], seconds: float | None) -> ModelChange:
    words = "; then ".join(step["change"] for step in steps)
    return ModelChange(change=words, nodes=steps[-1]["nodes"], extra_outputs=[], seconds=seconds, steps=steps)


def _described(
    study: Study, choice: Choice, real: Trial, metric: Metric | None, case: Case, before: Quality
) -> Precision:
    def worst(kept: Sequence[Part], samples: Sequence[int]) -> Quality:
        return _quality(real.worst(kept, samples)[0], len(samples))

    kept, hardest = choice.kept, choice.chosen_on[0]
    order = [*kept, *(part for part in choice.ranking if part not in kept)]
    steps = (round(len(kept) * at / _CURVE_POINTS) for at in range(_CURVE_POINTS + 1))
    counts = sorted({*steps, *(min(len(order), len(kept) * more) for more in (2, 4))})
    dear = study.runtime.backend.builds_slowly
    counts = [0, len(kept)] if dear and choice.searched is real else counts
    scores = choice.searched.scores((order[:count], hardest) for count in counts)
    position = {part: at for at, part in enumerate(study.mix.parts)}
    return Precision(
        cause=_cause(study, choice),
        metric=str(metric) if metric else None,
        kept=len(_nodes(kept)),
        of=(study.case.original or study.case).size.nodes,
        minimal=choice.minimal,
        margin=choice.margin,
        before=before,
        chosen=worst(kept, choice.chosen_on),
        unseen=worst(kept, choice.unseen) if choice.unseen else None,
        taken_in=choice.taken_in,
        bytes_before=study.case.model_bytes,
        bytes_after=case.model_bytes,
        converter=_converter(study, kept),
        simulated=choice.searched is not real,
        curve=[(len(_nodes(order[:count])), _quality(s, 1)) for count, s in zip(counts, scores, strict=True)],
        ranking=[_row(part, position[part], choice) for part in order],
    )


def _row(part: Part, position: int, choice: Choice) -> RankedNode:
    reading, effect = choice.readings[part], choice.effects.get(part, math.inf)
    return RankedNode(
        op="+".join(node.op for node in part.nodes),
        name=_name(part.nodes[0]),
        position=position,
        kept=part in choice.kept,
        local=reading.local,
        inherited=reading.inherited,
        peak=reading.peak,
        overflows=reading.overflows,
        effect=math.sqrt(effect) if math.isfinite(effect) else None,
    )


def _converter(study: Study, kept: Sequence[Part]) -> Converter | None:
    if not (isinstance(mix := study.mix, Splice) and study.suited):
        return None
    halves, made = bool(study.narrow_type), {name for part in kept for name in part.outputs}
    nodes = [*_nodes(kept), *(mix.casts_between(kept) if halves and study.case.original else ())]
    nodes.sort(key=lambda node: mix.wide.index.position[node.id])
    return Converter(
        argument="node_block_list" if halves else "nodes_to_exclude",
        names=[node.proto.name for node in nodes if node.proto.name],
        unnamed=sum(not node.proto.name for node in nodes),
        neighbours=halves and any(not made.isdisjoint(part.reads) for part in kept),
    )


def _cause(study: Study, choice: Choice) -> Cause:
    readings = {part: choice.readings[part] for part in choice.kept}
    if large := [part for part, reading in readings.items() if reading.overflows]:
        limit = f"{type_name(study.narrow_type)} ends at {LARGEST[study.narrow_type]:g}"
        part = max(large, key=lambda part: readings[part].peak)
        evidence = f"At {_labels(part.nodes)[0]}, a value truly reaches {readings[part].peak:.3g}, and {limit}."
        summary = f"True values are out of range at {plural(len(large), 'node')}."
        return Cause(kind=CauseKind.OVERFLOW, summary=summary, evidence=[evidence])
    part = max(readings, key=lambda part: readings[part].local)
    evidence = (
        f"The largest error of a kept node's own is {percent(readings[part].local)}, at {_labels(part.nodes)[0]}."
    )
    if study.case.original and (readings[part].local >= _GROSS or not study.suited):
        summary = "A node is further off than rounding explains. Reduce the pair to see why."
        return Cause(kind=CauseKind.UNKNOWN, summary=summary, evidence=[evidence])
    return Cause(kind=CauseKind.ROUNDING, summary="The lost precision adds up to too much.", evidence=[evidence])


def _quality(score: Score, samples: int) -> Quality:
    finite = math.isfinite(score.excess)
    value = None if math.isnan(score.value) else score.value
    return Quality(samples=samples, score=value, excess=score.excess if finite else None)


def _nodes(parts: Sequence[Part]) -> list[Node]:
    return list({node.id: node for part in parts for node in part.nodes}.values())


def _name(node: Node) -> str:
    return str(node.proto.name or node.outputs[0])


def _labels(nodes: Sequence[Node]) -> list[str]:
    return [f"{node.op} {_name(node)}" for node in nodes]
