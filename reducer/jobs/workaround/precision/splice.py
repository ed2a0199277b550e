"""Put parts of a wide model back into its narrow conversion."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from onnx import NodeProto, TensorProto, TypeProto, helper

from reducer.edits.base import with_definitions
from reducer.graph.arithmetic import NARROW, ULP, is_quantised
from reducer.graph.case import Case
from reducer.graph.index import Index
from reducer.graph.node import Node, redirect
from reducer.graph.types import element_type
from reducer.jobs.workaround.precision.mix import Mix, Part, pinned, varying
from reducer.subjects.backend import Backend

_MEASURES = ("Shape", "Size")


@dataclass(frozen=True)
class _Forms:
    """The narrow model's tensors that hold one value."""

    source: str
    copies: tuple[str, ...]  # After Casts, and pairs of QuantizeLinear and DequantizeLinear.
    dequantised: str | None


class Splice(Mix):
    """Kept neighbours pass each other wide tensors, so nothing overflows between them.

    As in a quantiser, a tensor keeps its Q/DQ pair for all its readers while one of them is not kept.
    """

    def __init__(
        self,
        narrow: Case,
        wide: Case,
        matches: Mapping[str, str],
        types: tuple[Mapping[str, TypeProto], Mapping[str, TypeProto]],
        builder: Backend | None = None,
        everything: bool = False,
    ) -> None:
        """`matches` has the narrow name for a wide one. A `builder` would narrow the kept nodes again, unless told.

        With `everything`, a region is a part even if it has lost no precision.
        """
        self.narrow, self.wide, self._builder, self._everything = narrow, wide, builder, everything
        self._narrow_types, self._wide_types = ({n: element_type(t) for n, t in side.items()} for side in types)
        for name, other in matches.items():
            theirs = self._narrow_types.get(other, 0)
            self._wide_types[name] = self._wide_types.get(name) or (TensorProto.FLOAT if theirs in NARROW else theirs)
        self._varying = varying(wide)
        self._forms = self._match(matches)
        self._regions = dict(self._find_parts())
        self.parts = list(self._regions)
        self._readers: dict[str, list[Part]] = {}
        for part in self.parts:
            for name in part.reads:
                self._readers.setdefault(name, []).append(part)
        self._taken = narrow.names | wide.names

    def is_float(self, name: str) -> bool:
        return self._wide_types.get(name) == TensorProto.FLOAT

    def narrow_name(self, name: str) -> str:
        """The tensor of the narrow model that its readers get for this one."""
        return self._forms[name].dequantised or self._forms[name].source

    def casts_between(self, kept: Collection[Part]) -> list[Node]:
        """The wide model's own Casts behind kept nodes. They do nothing there, but a converter narrows them."""
        made = {name for part in kept for name in part.outputs}
        nodes = {node.id: node for part in kept for node in self._regions[part] if self._is_idle(node)}
        return [node for node in nodes.values() if self._before_casts(node.outputs[0]) in made]

    def build(self, kept: Collection[Part]) -> Case:
        if not kept:
            return self.narrow
        kept = [part for part in self.parts if part in kept]
        made = dict.fromkeys(name for part in kept for name in part.outputs)
        exact = {n for n in made if not self._forms[n].dequantised or set(self._readers.get(n, ())) <= set(kept)}
        added: dict[str, NodeProto] = {}  # By first output.

        def own_name(name: str) -> str:
            in_place = name in made and not self._differs(name, self._forms[name].source)
            return self._forms[name].source if in_place else self._fresh(f"{name}_fp32")

        def read(name: str) -> str:
            name = self._before_casts(name)
            if name in exact or name not in self._forms:
                return own_name(name)
            if not self._differs(name, theirs := self.narrow_name(name)):
                return theirs
            cast = self._fresh(f"{name}_widened")
            added[cast] = helper.make_node("Cast", [theirs], [cast], cast, to=self._wide_types[name])
            return cast

        restored = {node.id: node for part in kept for node in self._regions[part] if not self._is_idle(node)}
        for node in restored.values():
            proto = node.copy_proto()
            redirect(proto, {name: read(name) for name in node.reads})
            proto.output[:] = [name and own_name(name) for name in proto.output]
            added[own_name(node.outputs[0])] = proto
        for name in made:
            forms = self._forms[name]
            for form in (form for form in (forms.source, *forms.copies * (name in exact)) if form != own_name(name)):
                added[form] = helper.make_node("Identity", [own_name(name)], [form], self._fresh(f"{form}_narrowed"))
                if self._differs(name, form):
                    added[form].op_type = "Cast"
                    added[form].attribute.append(helper.make_attribute("to", self._narrow_types[form]))
        case = self._joined(list(added.values()))
        if self._builder:
            floats = {own_name(n) for part in kept for node in part.nodes for n in node.outputs if self.is_float(n)}
            options = pinned(self._builder, case, case.index.order, floats.__contains__)
            case = case.replace(options=options or case.options)
        return case

    def _joined(self, added: list[NodeProto]) -> Case:
        """The narrow model with these nodes in place of those that made the same tensors, and without what is dead."""
        narrow, replaced = self.narrow, {name for proto in added for name in proto.output if name}
        nodes = []
        for node in narrow.nodes:
            if not replaced.isdisjoint(node.outputs):
                proto = node.copy_proto()
                proto.output[:] = [self._fresh(f"{n}_unused") if n in replaced else n for n in proto.output]
                node = Node.of(node.id, proto)
            nodes.append(node)
        first = max(narrow.index.nodes) + 1
        nodes = Index([*nodes, *(Node.of(at, proto) for at, proto in enumerate(added, first))]).upstream(narrow.outputs)
        names = {node.proto.name for node in nodes if node.id < first} - {""}
        for at, node in enumerate(nodes):
            if node.id >= first and node.proto.name in names:
                proto = node.copy_proto()
                proto.name = self._fresh(f"{proto.name}_fp32")
                nodes[at] = Node.of(node.id, proto)
        used = {name for node in nodes for name in (*node.reads, *node.outputs)} | {*narrow.outputs, *narrow.feeds}
        constants = {name: tensor for name, tensor in narrow.constants.items() if name in used}
        for name, tensor in self.wide.constants.items():
            if (new := self._fresh(f"{name}_fp32")) in used:
                constants[new] = tensor.named(new)
        return narrow.replace(
            shell=with_definitions(narrow.shell, self.wide.shell),
            nodes=tuple(nodes),
            constants=constants,
            inputs={n: value for n, value in narrow.inputs.items() if n in constants or n not in narrow.constants},
            annotations={name: value for name, value in narrow.annotations.items() if name in used},
        )

    def _match(self, matches: Mapping[str, str]) -> dict[str, _Forms]:
        """Of several wide tensors with one source, the first has it. Constants are always the wide model's."""
        index, fed = self.narrow.index, varying(self.narrow)
        sources: dict[str, str] = {}
        copies: dict[str, list[str]] = {}
        for node in index.order:
            before = index.producer.get(node.reads[0]) if node.reads else None
            if node.op == "Cast" and all(self._narrow_types.get(n) in ULP for n in (*node.reads, *node.outputs)):
                copied = node.reads[0]
            elif node.op == "DequantizeLinear" and before and before.op == "QuantizeLinear":
                copied = before.reads[0]
            else:
                continue
            sources[node.outputs[0]] = source = sources.get(copied, copied)
            copies.setdefault(source, []).append(node.outputs[0])
        found: dict[str, _Forms] = {}
        claimed = set()
        for name in (*self.wide.free_inputs, *(name for node in self.wide.index.order for name in node.outputs)):
            source = sources.get(matches.get(name, ""), matches.get(name, ""))
            if name in self._varying and source in fed and source not in claimed:
                claimed.add(source)
                later = tuple(copies.get(source, ()))
                found[name] = _Forms(source, later, next((n for n in later if index.producer[n].op != "Cast"), None))
        return found

    def _find_parts(self) -> Iterator[tuple[Part, list[Node]]]:
        """Each with all the wide nodes that it needs. What the converter left alone is no part."""
        index, forms = self.wide.index, self._forms
        known = {name for each in forms.values() for name in (each.source, *each.copies)}
        for root in index.upstream(self.wide.outputs):
            outputs = tuple(name for name in root.outputs if name in forms)
            if not outputs or root.op in _MEASURES:
                continue
            region = [*index.upstream(root.reads, forms), root]
            reads = tuple(dict.fromkeys(name for node in region for name in node.reads if name in forms))
            makers = filter(None, (self.narrow.index.producer.get(forms[name].source) for name in outputs))
            theirs = [node for maker in makers for node in (*self.narrow.index.upstream(maker.reads, known), maker)]
            lossy = any(map(self._is_narrow, theirs)) or any(forms[n].dequantised for n in (*reads, *outputs))
            if theirs and (lossy or self._everything):
                own = [
                    node
                    for node in region[:-1]
                    if not self._is_idle(node) and any(n in self._varying and self.is_float(n) for n in node.outputs)
                ]
                yield Part((*own, root), reads, outputs), region

    def _is_narrow(self, node: Node) -> bool:
        narrow = any(self._narrow_types.get(name) in NARROW for name in (*node.reads, *node.outputs))
        return node.op not in _MEASURES and (narrow or is_quantised(node.op))

    def _is_idle(self, node: Node) -> bool:
        cast = node.op == "Cast" and node.outputs[0] not in self._forms
        return cast and self.is_float(node.reads[0]) and self.is_float(node.outputs[0])

    def _before_casts(self, name: str) -> str:
        while (node := self.wide.index.producer.get(name)) and self._is_idle(node):
            name = node.reads[0]
        return name

    def _differs(self, name: str, theirs: str) -> bool:
        """In type. One that is not known is taken to be the same."""
        types = {self._wide_types.get(name, 0), self._narrow_types.get(theirs, 0)}
        return len(types) > 1 and 0 not in types

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        return name
