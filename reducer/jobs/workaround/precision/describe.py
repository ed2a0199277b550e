"""The report on a choice of nodes to keep precise."""

from __future__ import annotations

import math
from collections.abc import Sequence

from reducer.graph.case import Case
from reducer.graph.lineage import narrowing
from reducer.graph.node import Node
from reducer.graph.tensor import type_name
from reducer.jobs.workaround.precision.choice import Choice
from reducer.jobs.workaround.precision.mix import Part
from reducer.jobs.workaround.precision.requantise import quantised_share
from reducer.jobs.workaround.precision.splice import Splice
from reducer.jobs.workaround.precision.study import Study
from reducer.jobs.workaround.precision.trial import Score, Trial
from reducer.jobs.workaround.report import (
    Converter,
    Found,
    ModelChange,
    Precision,
    Quality,
    RankedNode,
    SettingChange,
    Step,
    WorkaroundReport,
)

_CURVE_POINTS = 8


def unchanged(study: Study, steps: list[Step], given: Study, sample: int) -> Found:
    """For a model that the `steps` alone have mended."""
    case = study.built(())
    report = _report(study, case, given, given.seconds((), sample))
    report["model"] = _change(steps, study.seconds((), sample))
    return Found(report, case)


def chosen(
    study: Study, choice: Choice, real: Trial, steps: list[Step], given: Study, before: Quality, quick: bool
) -> Found:
    """`given` is the study of the user's own model. A `quick` report has nothing that takes another run."""
    case, hardest, nodes = study.built(choice.kept), choice.chosen_on[0], _nodes(choice.kept)
    seconds = None if quick else study.seconds(choice.kept, hardest)
    report = _report(study, case, given, None if quick else given.seconds((), hardest))
    report["precision"] = _described(study, choice, real, case, before, quick)
    report["precision"]["bytes_before"] = given.case.model_bytes
    words = "keep it as it is in the original" if study.case.original else "run it in fp32"
    model = _change([*steps, Step(change=words, nodes=_labels(nodes))], seconds)
    setting = SettingChange(
        runtime=str(study.runtime.with_options(case.options)),
        options=dict(case.options),
        code=study.runtime.backend.option_code(case.options),
        seconds=seconds,
    )
    if not (steps or isinstance(study.mix, Splice)):
        report["setting"] = setting
        return Found(report)
    if case.options == study.case.options:
        report["model"] = model
    else:
        report["together"] = {"model": model, "setting": setting}
    return Found(report, case)


def _report(study: Study, case: Case, given: Study, seconds: float | None) -> WorkaroundReport:
    report = WorkaroundReport(model=None, setting=None, tried=[], compared=True, original_seconds=seconds)
    report["proof"], report["cause"] = study.proof(case), study.cause
    if before := quantised_share(given.case):
        report["quantised"] = before, quantised_share(case)
    return report


def _change(steps: list[Step], seconds: float | None) -> ModelChange:
    words = "; then ".join(step["change"] for step in steps)
    return ModelChange(change=words, nodes=steps[-1]["nodes"], extra_outputs=[], seconds=seconds, steps=steps)


def _described(study: Study, choice: Choice, real: Trial, case: Case, before: Quality, quick: bool) -> Precision:
    def worst(kept: Sequence[Part], samples: Sequence[int]) -> Quality:
        return quality(real.worst(kept, samples)[0], len(samples))

    kept, hardest, metric = choice.kept, choice.chosen_on[0], study.baseline.judge.criteria.metric
    order = [*kept, *(part for part in choice.ranking if part not in kept)]
    steps = (round(len(kept) * at / _CURVE_POINTS) for at in range(_CURVE_POINTS + 1))
    counts = sorted({*steps, *(min(len(order), len(kept) * more) for more in (2, 4))})
    dear = study.runtime.backend.builds_slowly
    counts = [0, len(kept)] if quick or (dear and choice.searched is real) else counts
    scores = choice.searched.scores((order[:count], hardest) for count in counts)
    position = {part: at for at, part in enumerate(study.mix.parts)}
    is_undone = study.narrowed and isinstance(study.mix, Splice) and not narrowing(case, study.case.original)
    return Precision(
        cause=study.cause,
        metric=str(metric) if metric else None,
        kept=len(_nodes(kept)),
        of=(study.case.original or study.case).size.nodes,
        minimal=choice.minimal,
        margin=choice.margin,
        overflows=any(choice.readings[part].overflows for part in kept),
        before=before,
        chosen=worst(kept, choice.chosen_on),
        unseen=worst(kept, choice.unseen) if choice.unseen else None,
        taken_in=choice.taken_in,
        bytes_before=study.case.model_bytes,
        bytes_after=case.model_bytes,
        converter=_converter(study, kept),
        simulated=choice.searched is not real,
        curve=[(len(_nodes(order[:count])), quality(s, 1)) for count, s in zip(counts, scores, strict=True)],
        ranking=[_row(part, position[part], choice) for part in order],
        all_undone=type_name(study.narrowed) if is_undone else "",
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
    if not (isinstance(mix := study.mix, Splice) and study.narrowed):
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


def quality(score: Score, samples: int) -> Quality:
    finite = math.isfinite(score.excess)
    value = None if math.isnan(score.value) else score.value
    return Quality(samples=samples, score=value, excess=score.excess if finite else None)


def _nodes(parts: Sequence[Part]) -> list[Node]:
    return list({node.id: node for part in parts for node in part.nodes}.values())


def _name(node: Node) -> str:
    return str(node.proto.name or node.outputs[0])


def _labels(nodes: Sequence[Node]) -> list[str]:
    return [f"{node.op} {_name(node)}" for node in nodes]
