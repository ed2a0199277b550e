"""Find the node at fault, and what about it a failure needs.

Each question is one round of independent candidates, where a search asks one after the other. So all the failures of a
batch share one build.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import onnx.defs
from onnx import AttributeProto, NodeProto, TensorProto

from reducer.edits.base import Edit, apply
from reducer.edits.cut import Cut
from reducer.edits.draft import Draft
from reducer.edits.trim import DropPort
from reducer.edits.variations import Retype, SetAttribute, Toggle
from reducer.graph.case import STANDARD, Case
from reducer.graph.facts import Candidate
from reducer.graph.roles import descriptions
from reducer.graph.scopes import places
from reducer.graph.tensor import FLOATS, Array, Tensor, numpy_type
from reducer.jobs.fuzz.tester import Tester
from reducer.jobs.fuzz.trial import Trial
from reducer.judge.causes.diagnosis import EXPERIMENT_ERRORS
from reducer.tracing import tools
from reducer.tracing.trace import Trace

EMPTY, EXTREME, FOLDING, STRINGS = "an empty tensor", "extreme values", "constant inputs", "strings"
Label = TypeVar("Label")
# Changing one of these changes which elements meet, and so hides any failure by chance.
_GEOMETRY = {"axis", "axes", "keepdims", "strides", "pads", "perm", "steps", "kernel_shape", "split"}
_ORDINARY = 50
_ALL_CHECKS = 2


@dataclass(frozen=True)
class Tame:
    """Replace large and non-finite values by small ones."""

    @classmethod
    def apply(cls, edits: Sequence[Tame], base: Candidate) -> Candidate | None:
        draft = Draft(base.case)
        for slot in draft.slots():
            if slot.name not in descriptions(base.case) and (wild := _wild(slot.tensor)).any():
                values = slot.tensor.array().copy()
                values[wild] = 1 + np.arange(wild.sum()) % 3
                slot.set(base.facts.store.put(values))
        return draft.pruned(base)


def traits(case: Case) -> dict[str, list[Edit]]:
    """What a failure of this case may need, each with the edits that take it away."""
    found: dict[str, list[Edit]] = {}
    for trait, edit in (*_of_values(case), *_of_nodes(case)):
        found.setdefault(trait, []).append(edit)
    return found


def circumstances(case: Case) -> set[str]:
    """The traits that no edit takes away. A failure that has one is taken to need it, and nothing else."""
    data = _data(case)
    for_strings = any(op.startswith(("String", "Regex")) for op in case.ops)
    if not for_strings and any(tensor.dtype == TensorProto.STRING for tensor in data):
        return {STRINGS}
    return {EMPTY} if any(0 in tensor.shape for tensor in data) else set()


def is_one_node(case: Case) -> bool:
    return sum(node.op != "Constant" for node in case.nodes) <= 1


def isolated(tester: Tester, trials: Sequence[Trial]) -> list[Trial]:
    """For each trial, that of its first node which fails alone, or else itself."""

    def singles(case: Case) -> Iterator[tuple[int, list[Edit]]]:
        nodes = [node for node in case.nodes if node.op != "Constant"]
        for node in nodes if len(nodes) > 1 else ():
            yield node.id, [Cut(frozenset(other.id for other in nodes if other is not node))]

    rounds = _round(tester, trials, [dict(singles(trial.case)) for trial in trials])
    return [
        next((single for single in results.values() if single.fails_like(trial)), trial)
        for trial, results in zip(trials, rounds, strict=True)
    ]


def needs_of(tester: Tester, trials: Sequence[Trial]) -> list[tuple[frozenset[str], list[Edit]]]:
    """For each trial, the traits without which it passes, and the edits that it is shown to survive."""
    options = [traits(trial.case) for trial in trials]
    found = []
    for trial, edits, results in zip(trials, options, _round(tester, trials, options), strict=True):
        needs = {trait for trait, result in results.items() if result.passes} - _GEOMETRY
        spare = [edit for trait, result in results.items() if result.fails_like(trial) for edit in edits[trait]]
        outputs = Trace(tester.runner, trial.case).values(trial.case.outputs.keys() & trial.case.index.producer.keys())
        empty = {EMPTY for value in outputs.values() if 0 in value.shape}
        found.append((frozenset(circumstances(trial.case) or empty or needs), spare))
    return found


def simplified(tester: Tester, trials: Sequence[Trial], spare: Sequence[Sequence[Edit]]) -> list[Trial]:
    """With all that each can spare taken away at once, if it then still fails."""
    rounds = _round(tester, trials, [{0: list(edits)} if edits else {} for edits in spare])
    return [
        results[0] if results and results[0].fails_like(trial) else trial
        for trial, results in zip(trials, rounds, strict=True)
    ]


def _round(
    tester: Tester, trials: Sequence[Trial], edits: Sequence[dict[Label, list[Edit]]]
) -> list[dict[Label, Trial]]:
    """Test together every variant that is a valid model."""
    variants: list[dict[Label, Case]] = []
    for trial, each in zip(trials, edits, strict=True):
        base = Candidate(trial.case, Trace(tester.runner, trial.case))
        variants.append({label: case for label, steps in each.items() if (case := _edited(tester, base, steps))})
    results = iter(tester.trials([case for each in variants for case in each.values()]))
    return [{label: next(results) for label in each} for each in variants]


def _edited(tester: Tester, base: Candidate, steps: Sequence[Edit]) -> Case | None:
    try:
        for step in steps:
            if not (changed := apply([step], base)):
                return None
            base = changed
    except EXPERIMENT_ERRORS:
        return None
    return base.case if tools.checks_passed(tester.session.executor, base.case) == _ALL_CHECKS else None


def _of_values(case: Case) -> Iterator[tuple[str, Edit]]:
    tensors = _data(case)
    if any(_wild(tensor).any() for tensor in tensors):
        yield EXTREME, Tame()
    if tensors and (kind := _kind(dtype := tensors[0].dtype)):
        yield kind, Retype(None, dtype, TensorProto.FLOAT)
    if not case.feeds and (first := next((n for node in case.nodes for n in node.reads if n in case.constants), None)):
        yield FOLDING, Toggle(first)


def _of_nodes(case: Case) -> Iterator[tuple[str, Edit]]:
    for site, _, node in places(case.model().graph):
        if node.domain not in STANDARD or node.op_type in ("Constant", "Loop"):
            continue
        schema = onnx.defs.get_schema(node.op_type, case.opset)
        for entry in node.attribute:
            formal = schema.attributes[entry.name]
            if not formal.required:
                shown = f"{entry.name}={entry.s.decode()}" if entry.type == AttributeProto.STRING else entry.name
                yield shown, SetAttribute(site, entry.name, None)
        for side in ("input", "output"):
            yield from ((name, DropPort(site, side, at)) for at, name in _optional(node, schema, side, case))


def _optional(node: NodeProto, schema: onnx.defs.OpSchema, side: str, case: Case) -> Iterator[tuple[int, str]]:
    for at, (name, formal) in enumerate(zip(getattr(node, side), getattr(schema, f"{side}s"), strict=False)):
        in_use = side == "output" and (at == 0 or name in case.outputs or name in case.index.consumers)
        if name and formal.option == onnx.defs.OpSchema.FormalParameterOption.Optional and not in_use:
            yield at, formal.name


def _data(case: Case) -> list[Tensor]:
    """In the order in which the nodes read them. Masks come last, since they say least of an operator's type."""
    held = {**case.constants, **case.feeds}
    read = dict.fromkeys(name for node in case.nodes for name in node.reads)
    found = [held[name] for name in read if name in held and name not in descriptions(case)]
    return sorted(found, key=lambda tensor: tensor.dtype == TensorProto.BOOL)


def _kind(dtype: int) -> str:
    """One bug seldom spares a type that is much like the one that showed it."""
    if dtype in FLOATS:
        return "" if dtype == TensorProto.FLOAT else "double" if dtype == TensorProto.DOUBLE else "narrow floats"
    return {"i": "integers", "u": "integers", "b": "bool"}.get(numpy_type(dtype).kind, "")


def _wild(tensor: Tensor) -> Array:
    if tensor.dtype not in FLOATS and _kind(tensor.dtype) != "integers":
        return np.zeros(tensor.shape, bool)
    return np.asarray(~(np.abs(tensor.array().astype(np.float64)) <= _ORDINARY))
