"""Where in a model the outputs go wrong: a converter's mistake, the largest losses, or what amplifies rounding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reducer.align.alignment import Region
from reducer.edits.pair.view import Side
from reducer.edits.probes import with_probes
from reducer.graph.arithmetic import ULP
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.node import Node, label
from reducer.graph.source import source_of
from reducer.graph.tensor import Array
from reducer.judge.comparison import Comparison
from reducer.judge.errors import HUGE
from reducer.judge.evidence import (
    Amplifies,
    ChangedConstant,
    Evidence,
    Miswired,
    OtherOpset,
    Producer,
    RegionError,
    TooLarge,
)
from reducer.judge.output import least_allowed
from reducer.judge.simulation import Draw
from reducer.judge.thresholds import UNFAITHFUL

_MOST_NAMED, _MOST_OPERATORS = 3, 6
_AUXILIARY = ("Constant", "Cast", "Identity", "Reshape", "QuantizeLinear", "DequantizeLinear")


def mistake(comparison: Comparison) -> list[Evidence]:
    model, source = comparison.allowance.model, comparison.source
    assert source
    found: list[Evidence] = []
    if model.nodes and source.outputs.keys() <= model.outputs.keys() and (place := comparison.regions.guilty()):
        region, error = place
        found.append(RegionError(_nodes(region.converted), error, _nodes(region.original), source=_source(region)))
        found += filter(None, [_miswired(model, region), _changed_constant(model, source, region)])
    if model.opset != source.opset:
        found.append(OtherOpset(model.opset, source.opset))
    producer = f"{model.shell.producer_name} {model.shell.producer_version}".strip()
    return (
        [*found, Producer(producer)] if producer and model.shell.producer_name != source.shell.producer_name else found
    )


def too_large(comparison: Comparison) -> TooLarge | None:
    """None unless it is the size of the error that makes the output useless."""
    name = _output(comparison)
    usable, error = comparison.criteria.usable(comparison.precision(name)), comparison.qualities[name].error
    return TooLarge(name, error, usable) if comparison.criteria.automatic and usable < error < HUGE**0.5 else None


def losses(comparison: Comparison) -> list[RegionError]:
    found = comparison.regions.losses(comparison.criteria.usable(comparison.precision(_output(comparison))))
    named = ((region, error, lost) for region, error, lost in found if region.original)
    return [RegionError(_nodes(r.original), e, loses_slice=lost, source=_source(r)) for r, e, lost in named][
        :_MOST_NAMED
    ]


def amplifiers(comparison: Comparison) -> list[Amplifies]:
    """The nodes on the way to the failing output that multiply a simulated error most."""
    allowance, output = comparison.allowance, _output(comparison)
    plan = allowance.blueprint
    nodes = plan.case.index.upstream([owner(output, plan.case.outputs)])

    def samples(case: Case) -> dict[str, Array]:
        floats = (
            name for node in nodes for name in node.outputs if plan.is_float(name) and name in case.index.producer
        )
        probed, probes = with_probes(case, floats, samples=True)
        run = allowance.run(probed) if probes else None
        return {name: run.outputs[probe].array() for name, probe in probes.items()} if run else {}

    exact, noisy = samples(allowance.exact_model), samples(allowance.noisy(Draw(0)))
    errors = {name: _relative_error(noisy[name], exact[name]) for name in exact.keys() & noisy.keys()}
    floor, found = least_allowed(next(iter(ULP)), comparison.precision(output))[0], []
    for node in nodes:
        before = max([floor, *(errors.get(name, 0.0) for name in node.reads)])
        # An integer or a mask inherits the error of the floats behind it.
        after = max((errors.setdefault(name, before) for name in node.outputs), default=0.0)
        if after > UNFAITHFUL * before:
            found.append(Amplifies(label(node), before, after, source_of(node.proto)))
    return sorted(found, key=lambda each: each.before / each.after)[:_MOST_NAMED]


def _output(comparison: Comparison) -> str:
    difference = comparison.failures[0].difference
    assert difference
    return difference.output


def _relative_error(got: Array, want: Array) -> float:
    ordinary = np.isfinite(want) & np.isfinite(got) if got.shape == want.shape else np.zeros(0, bool)
    if not ordinary.any() or not (size := float(np.linalg.norm(want[ordinary]))):
        return 0.0
    return float(np.linalg.norm(got[ordinary] - want[ordinary])) / size


def _miswired(case: Case, region: Region) -> Miswired | None:
    ours, theirs = ({n for node in nodes for n in node.reads} for nodes in (region.converted, region.original))
    alone = [[n for n in case.free_inputs if n in one - other] for one, other in ((ours, theirs), (theirs, ours))]
    return Miswired(alone[0][0], alone[1][0]) if all(alone) else None


def _changed_constant(model: Case, source: Case, region: Region) -> ChangedConstant | None:
    """A float scalar that both sides read under one name, with values that rounding does not explain."""
    for name in (name for node in region.original for name in node.reads):
        ours, theirs = Side.of(model).weight(name), Side.of(source).weight(name)
        if (
            ours
            and theirs
            and {ours.dtype, theirs.dtype} <= ULP.keys()
            and ours.nbytes
            and not any(n > 1 for n in (*ours.shape, *theirs.shape))
        ):
            new, old = (float(each.array().ravel()[0]) for each in (ours, theirs))
            if abs(new - old) > ULP[ours.dtype] * abs(old):
                return ChangedConstant(name, old, new)
    return None


def _main(nodes: Sequence[Node]) -> Node:
    return next((node for node in reversed(nodes) if node.op not in _AUXILIARY), nodes[-1])


def _source(region: Region) -> str:
    return source_of(_main(region.original).proto) if region.original else ""


def _nodes(nodes: Sequence[Node]) -> str:
    if not nodes:
        return "an input"
    main = _main(nodes)
    others = list(dict.fromkeys(node.op for node in nodes if node is not main and node.op != "Constant"))
    listed = ", ".join(others[:_MOST_OPERATORS]) + ", ..." * (len(others) > _MOST_OPERATORS)
    return f"{label(main)} (with {listed})" if others else label(main)
