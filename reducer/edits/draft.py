"""A copy of a case that an edit may change in place. Large weights stay references, so it is cheap."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from reducer.edits.base import retyped, tidy
from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, Site, all_graphs, all_nodes, names_read, places, prune
from reducer.graph.tensor import Tensor
from reducer.graph.types import value_info

_CONSTANT_FORMS = {
    "value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64,
    "value_string": object, "value_strings": object,
}  # fmt: skip


@dataclass(frozen=True)
class Slot:
    """Where a value is held: an input, an initializer or a Constant, at any depth."""

    name: str
    tensor: Tensor
    set: Callable[[Tensor], None]


class Draft:
    def __init__(self, case: Case) -> None:
        self.model = case.model()
        self.feeds = dict(case.feeds)
        self.profiles = dict(case.profiles)
        self._case = case
        # Bodies must be sorted; the top level need not be, and pruning relies on the order.
        self._places_before: list[int] = []
        if not is_sorted(case):
            self.model = case.replace(nodes=tuple(case.index.order)).model()
            self._places_before = [case.index.position[node.id] for node in case.nodes]

    @cached_property
    def places(self) -> dict[Site, Place]:
        """As they were when first asked for."""
        return {place.site: place for place in places(self.model.graph)}

    def slots(self) -> Iterator[Slot]:
        for name, feed in list(self.feeds.items()):
            yield Slot(name, feed, partial(self.feeds.__setitem__, name))
        for graph in all_graphs(self.model):
            for proto in graph.initializer:
                yield Slot(proto.name, Tensor(proto), partial(_overwrite, proto))
        for node in all_nodes(self.model):
            if node.op_type == "Constant" and node.output and (value := constant_of(node)) is not None:
                yield Slot(node.output[0], Tensor(value), partial(_set_constant, node))

    def add_input(self, name: str, value: Tensor) -> None:
        self.model.graph.input.append(value_info(name, value.dtype, value.shape))
        self.feeds[name] = value

    def fresh_name(self, wanted: str) -> str:
        name, number = wanted, 0
        while name in self._taken:
            number += 1
            name = f"{wanted}_{number}"
        self._taken.add(name)
        return name

    def case(self, **changes: Any) -> Case:
        model = self.model
        if len(self._places_before) == len(model.graph.node) > 0:  # The wrong order may be what fails.
            model = ModelProto.FromString(model.SerializeToString())
            model.graph.ClearField("node")
            model.graph.node.extend(self.model.graph.node[at] for at in self._places_before)
        case = self._case.with_model(model).replace(feeds=self.feeds, profiles=self.profiles).replace(**changes)
        return _with_parts_renamed(self._case, case) if "aliases" in changes and case.container_inputs else case

    def pruned(self, base: Candidate, stale: Iterable[str] = ()) -> Candidate | None:
        """Finish an edit of the structure. The types of `stale` tensors, and of all after them, are found anew."""
        read_before = names_read(self._case.model().graph)
        prune(self.model.graph, read_before | (self._taken - self._case.names))
        case = tidy(self._case, self.case())
        if not case.nodes or not case.outputs:
            return None
        index, stale = case.index, set(stale)
        affected = [node for node in case.nodes if not stale.isdisjoint((*node.outputs, *node.reads))]
        return retyped(case, index.downstream(affected), base.facts)

    @cached_property
    def _taken(self) -> set[str]:
        return set(self._case.names)


def _with_parts_renamed(before: Case, after: Case) -> Case:
    """The parts of a container follow its name."""
    inputs = {after.aliases[name]: name for name in after.container_inputs if name not in before.inputs}
    wholes = {part: owner(part, before.inputs) for part in before.feeds}
    new = {part: inputs[whole] + part[len(whole) :] for part, whole in wholes.items() if whole in inputs}
    origins = {new.get(part, part): origin for part, origin in before.origins.items() if wholes.get(part, part) != part}
    return after.replace(
        feeds={new.get(part, part): feed for part, feed in after.feeds.items()}, origins={**after.origins, **origins}
    )


def is_sorted(case: Case) -> bool:
    position = {node.id: at for at, node in enumerate(case.nodes)}
    return all(position[parent.id] < position[node.id] for node in case.nodes for parent in case.index.parents(node))


def _overwrite(proto: TensorProto, value: Tensor) -> None:
    proto.CopyFrom(value.named(proto.name).proto)


def constant_of(node: NodeProto) -> TensorProto | None:
    for entry in node.attribute:
        if entry.HasField("t"):
            return entry.t
        if entry.name in _CONSTANT_FORMS and not entry.ref_attr_name:
            return numpy_helper.from_array(np.array(helper.get_attribute_value(entry), _CONSTANT_FORMS[entry.name]))
    return None


def _set_constant(node: NodeProto, value: Tensor) -> None:
    entry = AttributeProto(name="value", type=AttributeProto.TENSOR, t=value.proto)
    del node.attribute[:]
    node.attribute.append(entry)
