"""Take some nodes out of a model, and put them back into what a tool has made of the rest."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from onnx import NodeProto, ValueInfoProto, helper

from reducer.edits.base import declare_outputs, tidy, with_definitions
from reducer.edits.cut import declare_input
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.index import Index
from reducer.graph.names import Name, names_in_model, rename
from reducer.graph.node import Node
from reducer.graph.types import element_type, is_container


@dataclass(frozen=True)
class Gap:
    whole: Case
    rest: Case  # What the missing nodes read is among its outputs, and what they give is among its inputs.
    missing: Case  # Those nodes, as a model of their own.
    declared: Mapping[str, ValueInfoProto]  # The tensors that pass between the two, with their types in the whole.

    @classmethod
    def of(cls, whole: Candidate, ids: Collection[int]) -> Gap | None:
        """None if nothing is left, or if a value that the rest needs cannot be computed."""
        case, facts = whole
        taken = _with_containers(whole, ids)
        missing, rest = (_with_constants(case, {*side}) for side in (taken, case.index.nodes.keys() - taken))
        given, needed = _handed(missing, rest), _handed(rest, missing)
        values, made = facts.values(given), Index(rest).producer
        outputs = declare_outputs(needed, facts) | {name: value for name, value in case.outputs.items() if name in made}
        if not outputs or len(values) < len(given):
            return None
        inputs = {name: declare_input(name, value, facts, dynamic=True) for name, value in values.items()}
        left = case.replace(
            nodes=rest, inputs={**case.inputs, **inputs}, outputs=outputs, feeds={**case.feeds, **values}
        )
        theirs = {name: value for name, value in case.outputs.items() if name not in made}
        read = {name: outputs[name] for name in needed}
        alone = tidy(case, case.replace(nodes=missing, inputs={**case.inputs, **read}, outputs=inputs | theirs))
        return cls(case, tidy(case, left), alone, {**case.inputs, **inputs, **outputs})

    def filled(self, made: Case, missing: Case) -> Case:
        """`made` is the tool's output for the rest, and `missing` has the missing nodes in the opset of that."""
        whole, ports = self.whole, {**made.free_inputs, **made.outputs}
        retyped = {
            name
            for name in ports.keys() & self.declared.keys()
            if element_type(ports[name].type) != element_type(self.declared[name].type)
        }
        # A retyped input or output of the whole model keeps its name, and is cast for the missing nodes.
        public = (whole.free_inputs.keys() & made.free_inputs.keys()) | (whole.outputs.keys() & made.outputs.keys())
        shared = public | (ports.keys() - retyped)
        taken = whole.names | made.names | missing.names
        ours = _fresh([("tensor", name) for name in retyped & public if name in missing.index.consumers], taken)
        theirs = _fresh(_clashing(missing, made, shared), taken.union(ours.values()))
        casts = []
        for name in sorted(retyped):
            own, tools = ours.get(("tensor", name), name), theirs.get(("tensor", name), name)
            if name in missing.index.producer:
                casts.append(helper.make_node("Cast", [own], [tools], to=element_type(ports[name].type)))
            elif name in missing.index.consumers:
                casts.append(helper.make_node("Cast", [tools], [own], to=element_type(self.declared[name].type)))
        model = self._joined(_renamed(made, theirs), _renamed(missing, ours), casts)
        model.memo["weights"] = made  # The file that holds them lasts as long as that case.
        return model

    def _joined(self, made: Case, missing: Case, casts: list[NodeProto]) -> Case:
        whole = self.whole
        protos = [*(node.proto for node in (*made.nodes, *missing.nodes)), *casts]
        inputs = {
            name: _with_symbols_of(made.inputs.get(name, value), value) for name, value in whole.free_inputs.items()
        }
        weights = {
            name: value for side in (made, missing) for name, value in side.inputs.items() if name in side.constants
        }
        inner = {name: value for name, value in (made.free_inputs | dict(made.outputs)).items() if name not in inputs}
        annotations = {**made.annotations, **inner}
        return Case(
            shell=with_definitions(made.shell, missing.shell),
            nodes=tuple(Index([Node.of(at, proto) for at, proto in enumerate(protos)]).order),
            inputs=inputs | weights,
            outputs={
                name: _with_symbols_of(made.outputs.get(name, value), value) for name, value in whole.outputs.items()
            },
            constants={**made.constants, **missing.constants},
            annotations={name: value for name, value in annotations.items() if name not in whole.outputs},
        )


def _with_containers(whole: Candidate, ids: Collection[int]) -> set[int]:
    """With every node that shares a sequence, a map or an optional with these, since only a tensor can be cast."""
    index, types = whole.case.index, whole.facts.types
    found = [index.nodes[node_id] for node_id in ids]
    taken = set(ids)
    for node in found:
        for name in (name for name in (*node.reads, *node.outputs) if is_container(types.get(name))):
            for other in filter(None, (index.producer.get(name), *index.consumers.get(name, ()))):
                if other.id not in taken:
                    taken.add(other.id)
                    found.append(other)
    return taken


def _with_constants(case: Case, ids: set[int]) -> tuple[Node, ...]:
    """These nodes, where a Constant goes to each side that reads it."""
    index = case.index

    def belongs(node: Node) -> bool:
        readers = index.children(node) if node.op == "Constant" and node.outputs[0] not in case.outputs else ()
        return any(each.id in ids for each in readers or [node])

    return tuple(filter(belongs, case.nodes))


def _handed(source: tuple[Node, ...], target: tuple[Node, ...]) -> list[str]:
    made, own = Index(source).producer, Index(target).producer
    return list(dict.fromkeys(name for node in target for name in node.reads if name in made and name not in own))


def _with_symbols_of(value: ValueInfoProto, first: ValueInfoProto) -> ValueInfoProto:
    """A tool may name a dynamic dimension after a tensor at the gap, but programs rely on the model's own name."""
    value = ValueInfoProto.FromString(value.SerializeToString())
    for dim, own in zip(value.type.tensor_type.shape.dim, first.type.tensor_type.shape.dim, strict=False):
        if own.dim_param and not dim.HasField("dim_value"):
            dim.dim_param = own.dim_param
    return value


def _clashing(missing: Case, made: Case, shared: Collection[str]) -> list[Name]:
    """The names of the tool's output that stand for something else among the missing nodes."""
    ours = {name for name in names_in_model(missing.model()) if name[0] in ("tensor", "node")}
    return [
        (kind, name)
        for kind, name in names_in_model(made.model())
        if (kind, name) in ours and not (kind == "tensor" and name in shared)
    ]


def _fresh(names: Iterable[Name], taken: Collection[str]) -> dict[Name, str]:
    suffixes = (f"_{number}" for number in itertools.count(1))
    suffix = next(suffix for suffix in suffixes if not any(name.endswith(suffix) for name in taken))
    return {(kind, name): name + suffix for kind, name in names}


def _renamed(case: Case, names: Mapping[Name, str]) -> Case:
    rename(model := case.model(), names)
    return Case.of(model)
