"""What an edit is, and the tidying that all edits share."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Protocol

from onnx import ModelProto, ValueInfoProto

from reducer.graph.case import Case
from reducer.graph.containers import owner
from reducer.graph.facts import Candidate, Facts
from reducer.graph.node import Node, walk
from reducer.graph.scopes import keep_only
from reducer.graph.types import dims_of, element_type, is_container, value_info


class Edit(Protocol):
    """Plain data that names nodes by id and tensors by name, so it outlives other edits."""

    @classmethod
    def apply(cls, edits: Sequence[Any], base: Candidate) -> Candidate | None:
        """Make several edits of this kind at once. Skip those that no longer apply; None if nothing is left."""


def apply(edits: Sequence[Edit], base: Candidate) -> Candidate | None:
    edited = type(edits[0]).apply(edits, base)
    left_behind = edited and base.case.earlier and edited.case.earlier is base.case.earlier
    return _in_earlier_runs(edits, base, edited) if edited and left_behind else edited


def single_runs(base: Candidate) -> list[Candidate]:
    """Each run with facts of its own, the failing one last."""
    case, facts = base
    if "runs" not in case.memo:
        *earlier, last = case.runs
        case.memo["runs"] = [*(Candidate(run, facts.renewed(run)) for run in earlier), Candidate(last, facts)]
    return list(case.memo["runs"])


def _in_earlier_runs(edits: Sequence[Edit], base: Candidate, edited: Candidate) -> Candidate | None:
    """The failing run decides the model. Each earlier one gets the inputs that the same edits give it, if they fit."""
    runs, inputs = [(apply(edits, run) or run).case for run in single_runs(base)[:-1]], edited.case.free_inputs
    for run in runs:
        if run.free_inputs.keys() != inputs.keys():
            return None
        for name, feed in run.tensor_feeds.items():
            declared = edited.case.inputs[name].type
            dims = feed.shape if (known := dims_of(declared)) is None else known
            sized = (
                dim == size for dim, size in zip(dims, feed.shape, strict=True) if isinstance(dim, int) and dim >= 0
            )
            if feed.dtype != element_type(declared) or len(dims) != len(feed.shape) or not all(sized):
                return None
    return Candidate(edited.case.after(runs), edited.facts)


def tidy(before: Case, after: Case) -> Case:
    """Drop what the edit left unused. What was unused before stays, because it may be the bug."""
    used = {name for node in after.nodes for name in node.reads}.union(after.outputs)

    def stays(name: str) -> bool:
        return name in used or (name not in before.index.consumers and name not in before.outputs)

    inputs = {name: value for name, value in after.inputs.items() if stays(name)}
    constants = {name: tensor for name, tensor in after.constants.items() if stays(name)}
    annotated = [*constants, *(name for node in after.nodes for name in node.outputs if name not in after.outputs)]
    return after.replace(
        shell=without_functions(after.shell, called(before) - called(after)),
        inputs=inputs,
        constants=constants,
        annotations={name: after.annotations[name] for name in annotated if name in after.annotations},
        feeds={name: feed for name, feed in after.feeds.items() if owner(name, after.inputs) in inputs},
        profiles={name: profile for name, profile in after.profiles.items() if name in inputs},
    )


def called(case: Case) -> set[tuple[str, str]]:
    """The domain and name of each local function that the graph reaches."""
    functions = case.shell.functions
    found: set[tuple[str, str]] = set()
    protos = [node.proto for node in case.nodes] if functions else []
    for proto in protos:
        for call in {(node.domain, node.op_type) for node in walk(proto)} - found:
            for function in functions:
                if (function.domain, function.name) == call:
                    found.add(call)
                    protos.extend(function.node)
    return found


def without_functions(shell: ModelProto, dropped: Collection[tuple[str, str]]) -> ModelProto:
    if dropped:
        shell = ModelProto.FromString(shell.SerializeToString())
        keep_only(shell.functions, lambda function: (function.domain, function.name) not in dropped)
    return shell


def with_definitions(shell: ModelProto, other: ModelProto) -> ModelProto:
    """With the other's domains and functions, where it lacks them."""
    shell = ModelProto.FromString(shell.SerializeToString())
    domains, functions = {e.domain for e in shell.opset_import}, {(f.domain, f.name) for f in shell.functions}
    shell.opset_import.extend(entry for entry in other.opset_import if entry.domain not in domains)
    shell.functions.extend(each for each in other.functions if (each.domain, each.name) not in functions)
    return shell


def without_orphans(before: Case, nodes: Sequence[Node], outputs: Iterable[str]) -> tuple[Node, ...]:
    """Drop the nodes that led somewhere before the edit and lead nowhere now."""
    needed, kept = set(outputs), set()
    position = before.index.position
    for node in sorted(nodes, key=lambda node: -position[node.id]):
        old = before.index.nodes[node.id]
        was_loose = not before.index.children(old) and before.outputs.keys().isdisjoint(old.outputs)
        if was_loose or not needed.isdisjoint(node.outputs):
            kept.add(node.id)
            needed.update(node.reads)
    return tuple(node for node in nodes if node.id in kept)


def declare_outputs(names: Sequence[str], facts: Facts) -> dict[str, ValueInfoProto]:
    """Declare tensors as graph outputs. The checker wants a rank, which the trace has where inference has not."""
    types = {name: facts.types.get(name) for name in names}
    vague = [name for name, t in types.items() if not is_container(t) and (not element_type(t) or dims_of(t) is None)]
    values = facts.values(vague)
    return {
        name: value_info(name, values[name].dtype, [None] * len(values[name].shape))
        if name in values
        else ValueInfoProto(name=name, type=types[name])
        for name in names
    }


def retyped(case: Case, stale: Iterable[str], facts: Facts) -> Candidate:
    """Finish an edit that changed values, and perhaps the types of the tensors in `stale`."""
    stale = set(stale)
    case = case.replace(annotations={name: value for name, value in case.annotations.items() if name not in stale})
    outputs = [name for name in case.outputs if name in stale]
    if not outputs:
        return Candidate(case, facts.renewed(case))
    facts = facts.renewed(case.replace(outputs={k: v for k, v in case.outputs.items() if k not in stale}))
    return Candidate(case.replace(outputs={**case.outputs, **declare_outputs(outputs, facts)}), facts)
