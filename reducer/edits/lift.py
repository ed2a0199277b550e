"""Replace an If by one branch, or a Loop or Scan by one run of its body."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from reducer.edits.draft import Draft
from reducer.graph.facts import Candidate
from reducer.graph.names import rename_tensors
from reducer.graph.node import defined_in
from reducer.graph.scopes import Place, Site, attribute, graphs, key_of, names_read
from reducer.graph.tensor import Array, Tensor


@dataclass(frozen=True)
class Lift:
    site: Site
    body: str  # The attribute that holds it.
    last: bool = False  # Start from the state that a top-level Loop has before its last trip, not its first.

    @classmethod
    def apply(cls, edits: Sequence[Lift], base: Candidate) -> Candidate | None:
        edit, draft = edits[0], Draft(base.case)
        place = draft.places.get(edit.site)
        if place is None or not _Lifter(draft, base, place, edit).run():
            return None
        return draft.pruned(base, base.case.index.producer[edit.site[0]].outputs)


@dataclass(frozen=True)
class SetTrips:
    site: Site
    count: int

    @classmethod
    def apply(cls, edits: Sequence[SetTrips], base: Candidate) -> Candidate | None:
        edit, draft = edits[0], Draft(base.case)
        place = draft.places.get(edit.site)
        slot = place and next((slot for slot in draft.slots() if slot.name == place.node.input[0]), None)
        if not slot or slot.tensor.array().item() <= edit.count:
            return None
        slot.set(base.facts.store.put(np.full(slot.tensor.shape, edit.count, np.int64)))
        assert place
        stacked = len(place.node.output) > len(place.node.input) - 2
        return draft.pruned(base, edit.site[:1] if stacked else ())


def values_inside(base: Candidate, path: Site, names: Sequence[str]) -> dict[str, Tensor]:
    """The values that a body's tensors have in its first run, traced on a copy in which it has been lifted out."""
    key = f"lifted {path}"
    if names and key not in base.case.memo:
        lifted: Candidate | None = base
        for at in range(0, len(path), 2):
            draft = Draft(lifted.case) if lifted else None
            place = draft.places.get(path[at : at + 1]) if draft else None
            if not (lifted and draft and place and _Lifter(draft, lifted, place, Lift(place.site, path[at + 1])).run()):
                lifted = None
                break
            case = draft.case(outputs={}, annotations={})
            lifted = Candidate(case, base.facts.renewed(case))
        base.case.memo[key] = lifted
    lifted = base.case.memo.get(key)
    return lifted.facts.values(name for name in names if name in lifted.case.index.producer) if lifted else {}


class _Lifter:
    def __init__(self, draft: Draft, base: Candidate, place: Place, edit: Lift) -> None:
        self._draft = draft
        self._base = base
        self._place = place
        self._edit = edit
        self._nodes: list[NodeProto] = []

    def run(self) -> bool:
        node, graph = self._place.node, self._place.graph
        body = GraphProto.FromString(attribute(node, self._edit.body).SerializeToString())
        self._read = names_read(body)
        bound = self._bind(body)
        if bound is None:
            return False
        position = [key_of(other) for other in graph.node].index(key_of(node))
        before, after = graph.node[:position], graph.node[position + 1 :]
        taken = defined_in(graph).union(*map(defined_in, graphs(GraphProto(node=[*before, *after]))))
        names = {name: self._draft.fresh_name(name) for name in sorted(defined_in(body) & taken) if name} | bound
        produced = {name for inner in body.node for name in inner.output}
        carried = len(node.output) if node.op_type == "If" else self._carried
        used, closing = names_read(graph), []
        results = body.output[node.op_type == "Loop" :]
        for at, (name, value) in enumerate(zip(node.output, results, strict=False)):
            stacked = at >= carried and name in names_read(GraphProto(node=graph.node))
            if name not in used or not name:
                continue
            if value.name in produced and not stacked:
                produced.remove(value.name)
                names[value.name] = name
            else:
                closing.append((name, value.name, stacked, at - carried))
        rename_tensors(body, names)
        self._nodes += body.node
        for name, source, stacked, at in closing:
            self._close(name, names.get(source, source), stacked, at)
        graph.initializer.extend(body.initializer)
        graph.sparse_initializer.extend(body.sparse_initializer)
        ordered = GraphProto(node=[*before, *self._nodes, *after])
        del graph.node[:]
        graph.node.extend(ordered.node)
        return True

    @property
    def _carried(self) -> int:
        node = self._place.node
        return len(node.input) - (2 if node.op_type == "Loop" else int(attribute(node, "num_scan_inputs", 0)))

    def _bind(self, body: GraphProto) -> dict[str, str] | None:
        """What each of the body's inputs reads outside."""
        node, inner = self._place.node, [value.name for value in body.input]
        if node.op_type == "If":
            return {}
        if len(inner) != len(node.input) or node.op_type not in ("Loop", "Scan"):
            return None
        bound = dict(zip(inner, node.input, strict=True))
        if node.op_type == "Scan":
            axes = attribute(node, "scan_input_axes") or [0] * len(inner)
            for name, axis in zip(inner[self._carried :], axes, strict=False):
                bound[name] = self._first_slice(name, bound[name], axis)
            return bound
        trip = 0
        if self._edit.last:
            trips = self._base.facts.values(filter(None, node.input[:1])).get(node.input[0])
            trip = int(trips.array().item()) - 1 if trips else 0
            before = SetTrips.apply([SetTrips(self._edit.site, trip)], self._base) if trip > 0 else None
            outputs = list(node.output[: self._carried])
            state = before.facts.values(filter(None, outputs)) if before else {}
            if not before or len(state) < len(outputs):
                return None
            for name, output in zip(inner[2:], outputs, strict=True):
                bound[name] = self._input(name, state[output])
        bound[inner[0]] = self._constant(inner[0], np.array(trip, np.int64))
        bound[inner[1]] = self._constant(inner[1], np.array(True))
        return bound

    def _first_slice(self, name: str, source: str, axis: int) -> str:
        whole = self._base.facts.values([source]).get(source) if len(self._place.site) == 1 else None
        if whole and whole.shape[axis]:
            return self._input(name, self._base.facts.store.put(np.take(whole.array(), 0, axis)))
        output, zero = self._draft.fresh_name(name), self._constant("", np.array(0, np.int64))
        self._nodes.append(helper.make_node("Gather", [source, zero], [output], axis=axis))
        return output

    def _close(self, name: str, source: str, stacked: bool, at: int) -> None:
        if not stacked:
            self._nodes.append(helper.make_node("Identity", [source], [name]))
            return
        axes = (attribute(self._place.node, "scan_output_axes") or [0] * (at + 1))[at : at + 1]
        if self._base.case.opset < 13:
            self._nodes.append(helper.make_node("Unsqueeze", [source], [name], axes=axes))
        else:
            self._nodes.append(helper.make_node("Unsqueeze", [source, self._constant("", np.array(axes))], [name]))

    def _input(self, name: str, value: Tensor) -> str:
        outer = self._draft.fresh_name(name)
        if name in self._read:
            self._draft.add_input(outer, value)
        return outer

    def _constant(self, name: str, array: Array) -> str:
        outer = self._draft.fresh_name(name or "index")
        if not name or name in self._read:
            self._place.graph.initializer.append(numpy_helper.from_array(array, outer))
        return outer
