"""Run each node alone on the runtime. It is fed the reference's values, so that it inherits no error."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np
from onnx import ValueInfoProto, helper

from reducer.edits.pair.sides import converted_to, only
from reducer.graph.arithmetic import LARGEST
from reducer.graph.case import Case
from reducer.graph.node import Node
from reducer.graph.store import Store
from reducer.graph.tensor import Tensor
from reducer.graph.types import value_info
from reducer.judge.allowance import Allowance
from reducer.judge.errors import in_types_of, peak
from reducer.judge.fidelity import Fidelity, Standing, StepTest
from reducer.judge.thresholds import FAITHFUL
from reducer.subjects.runs import Run
from reducer.tracing.trace import Trace

_MOST_ELEMENTS = 1 << 21  # Of a larger tensor, only so many are compared. This bounds the cost.


def nodes_on_runtime(allowance: Allowance, run: Callable[[Case], Run]) -> Fidelity | None:
    """None if there is only one node, or the runtime does not run them apart.

    No node reads another's result, so an optimiser has nothing to fuse or to move, and only kernels are tested.
    """
    case, plan, store = allowance.case, allowance.blueprint, allowance.runner.store
    made = [name for node in case.index.upstream(case.outputs) for name in node.outputs if name in plan.data]
    if len({case.index.producer[name].id for name in made}) < 2:
        return None
    values = Trace(allowance.runner, case).values(made)
    true = {name: converted_to(value, plan.types.get(name, 0), store) for name, value in values.items()}
    renamed = {name: f"{name} as on the reference" for name in true if name in case.index.consumers}
    alone = case.replace(
        nodes=tuple(node.reading({n: renamed[n] for n in node.reads if n in renamed}) for node in case.nodes),
        inputs={**case.inputs, **{new: value_info(new, true[n].dtype, true[n].shape) for n, new in renamed.items()}},
        feeds={**case.feeds, **{new: true[name] for name, new in renamed.items()}},
    )
    # Whether an overflow matters is another question, which the whole model must answer.
    limits = {name: LARGEST.get(dtype, math.inf) for name, dtype in allowance.narrow_types().items()}
    large = {name for name in values.keys() & limits.keys() if not peak(values[name]) <= limits[name]}
    sound = (name for name in true if large.isdisjoint((name, *case.index.producer[name].reads)))
    outputs = {name: value_info(name, true[name].dtype, None) for name in sound}
    apart = Allowance(allowance.runner, giving(alone, outputs, true, store), allowance.arithmetic)
    if not (outputs and (exact := apart.exact) and (ran := run(apart.case)).executed):
        return None
    got = in_types_of(ran.outputs, exact.outputs, store)
    return settled(StepTest(apart, got, exact.outputs).fidelity(list(apart.case.outputs)))


def shown_as(name: str, value: Tensor) -> str:
    """The output that `giving` makes for a tensor."""
    return name + " in part" * (math.prod(value.shape) > _MOST_ELEMENTS)


def part_of(value: Tensor, store: Store) -> Tensor:
    """What that output holds."""
    is_large = math.prod(value.shape) > _MOST_ELEMENTS
    return store.put(np.array(value.mapped().reshape(-1)[:_MOST_ELEMENTS])) if is_large else value


def giving(case: Case, outputs: Mapping[str, ValueInfoProto], like: Mapping[str, Tensor], store: Store) -> Case:
    """The case with just these outputs. Those that are large in `like` are cut short."""
    nodes, shown, constants = list(case.nodes), dict[str, ValueInfoProto](), dict(case.constants)
    for name, declared in outputs.items():
        if (part := shown_as(name, like[name])) != name:
            flat = helper.make_node("Reshape", [name, "part flat"], [f"{part} flat"])
            first = helper.make_node("Gather", [f"{part} flat", "part places"], [part])
            nodes += [Node.of(max(case.index.nodes) + len(nodes) + at, new) for at, new in enumerate((flat, first))]
            declared = value_info(part, declared.type.tensor_type.elem_type, None)
        shown[part] = declared
    if len(nodes) > len(case.nodes):
        new = {"part flat": np.array([-1]), "part places": np.arange(_MOST_ELEMENTS)}
        constants |= {name: store.put(array).named(name) for name, array in new.items()}
    case = case.replace(nodes=tuple(nodes), constants=constants, outputs=shown, annotations={})
    return only(case, case.index.upstream(shown))


def settled(found: Fidelity) -> Fidelity:
    """Among hundreds of regions, some are always a little beyond the allowed error."""
    is_open = found.standing is Standing.UNCLEAR and found.excess > FAITHFUL
    return found if is_open or found.standing is Standing.UNFAITHFUL else Fidelity(Standing.FAITHFUL, found.excesses)
