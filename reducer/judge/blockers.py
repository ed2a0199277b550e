"""Everything that a runtime refuses in a model, found by cutting out what it has refused so far."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Collection, Hashable
from typing import NamedTuple

from onnx import NodeProto, helper

from reducer.base.errors import debugging
from reducer.base.failure import Stage
from reducer.edits.base import apply
from reducer.edits.cut import Cut, constant_tensors
from reducer.edits.draft import Draft
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.scopes import Place, Site, key_of, places
from reducer.graph.types import dims_of, element_type
from reducer.inputs.generate import Recipe, concrete_shape, generate
from reducer.judge.causes.diagnosis import EXPERIMENT_ERRORS, Diagnosis
from reducer.judge.evidence import Blocker
from reducer.sandbox.reply import Status
from reducer.subjects.messages import Refusal
from reducer.subjects.runs import RunOptions
from reducer.tracing import tools
from reducer.tracing.trace import Trace

# A parser may name one node at a time. It is asked so often, or for so long, whichever is more.
_LEAST_ROUNDS, _SECONDS = 40, 60.0
_QUICK_BUILD_BYTES = 32 << 20


class Blockers(NamedTuple):
    found: list[Blocker]
    complete: bool  # With them cut out, the rest is built.
    places: list[Place]
    case: Case  # The one that the places are in: its functions are inlined.


def find_blockers(diagnosis: Diagnosis, last: Stage, limit: float = math.inf) -> Blockers:
    """Once the time `limit` has passed, only the nodes that the runtime refuses first are listed."""
    refused: list[tuple[Place, str]] = []
    base, complete = Candidate(diagnosis.case, Trace(diagnosis.runner, diagnosis.case)), False
    if diagnosis.failure.stage is not Stage.RUN and diagnosis.runtime.backend.messages.is_refusal(diagnosis.failure):
        try:
            base = _without_functions(base)
            complete = _collect(diagnosis, base, last, refused, limit)
        except EXPERIMENT_ERRORS:
            if debugging():
                raise
    reasons: dict[str, list[str]] = {}
    for place, message in refused:
        reasons.setdefault(place.node.op_type, []).append(message)
    found = (Blocker(op, _grouped(diagnosis, said)) for op, said in reasons.items())
    counted = sorted(found, key=lambda blocker: -blocker.count)
    return Blockers(counted, complete, [place for place, _ in refused], base.case)


def _grouped(diagnosis: Diagnosis, said: list[str]) -> list[tuple[int, str]]:
    """Nodes of one operator may be refused for different reasons. Each is given once, the commonest first."""
    case, alike = diagnosis.case, dict[tuple[str, ...], list[str]]()
    for message in said:
        alike.setdefault(tuple(diagnosis.runtime.backend.messages.words(message, case.names, case.ops)), []).append(
            message
        )
    return [(len(group), group[0]) for group in sorted(alike.values(), key=len, reverse=True)]


def _collect(
    diagnosis: Diagnosis, base: Candidate | None, last: Stage, found: list[tuple[Place, str]], limit: float
) -> bool:
    """Add to `found`, and say whether the rest is built."""
    backend, failure = diagnosis.runtime.backend, diagnosis.failure
    slow = backend.builds_slowly and diagnosis.case.size.bytes > _QUICK_BUILD_BYTES
    until = Stage.PARSE if failure.stage is Stage.PARSE and (slow or last is Stage.PARSE) else Stage.BUILD
    was_invalid = tools.objection(diagnosis.runner.executor, diagnosis.case)
    deadline = time.monotonic() + _SECONDS
    for _ in itertools.takewhile(lambda n: n < _LEAST_ROUNDS or time.monotonic() < deadline, itertools.count()):
        run = base and diagnosis.judge.subject.run(base.case, RunOptions(diagnosis.timeout, until, compare=False))
        if not (base and run and run.failure):
            return bool(run and run.reply.status is Status.OK and until is Stage.BUILD)
        if found and tools.objection(diagnosis.runner.executor, base.case) and not was_invalid:
            break  # What was fed in place of a refused node does not fit its readers.
        refused = _locate(base, backend.messages.refused(run.failure, run.reply.log))
        found += refused
        if not refused or time.monotonic() > limit or (slow and run.failure.stage is Stage.BUILD):
            break
        base = _cut_out(base, {place.site for place, _ in refused})
    return False


def _without_functions(base: Candidate) -> Candidate:
    functions = [(function.domain, function.name) for function in base.case.shell.functions]
    inlined = functions and base.facts.inlined(base.case, functions)
    return Candidate(inlined, base.facts.renewed(inlined, altered=False)) if inlined else base


def _locate(base: Candidate, refusals: list[Refusal]) -> list[tuple[Place, str]]:
    """A node that is refused only for what its body holds is left out."""
    everywhere = list(places(base.case.model().graph))
    by_output = {key_of(place.node): place for place in everywhere}
    found: dict[Site, tuple[Place, str]] = {}
    for refusal in refusals:
        outer = by_output.get(refusal.output)
        named = [outer, *_inside(outer, refusal.op)] if outer else _meant(base, everywhere, refusal)
        found.update((place.site, (place, refusal.message)) for place in named)
    enclosing = {site[:depth] for site in found for depth in range(1, len(site))}
    return [each for site, each in found.items() if site not in enclosing]


def _inside(outer: Place, op: str) -> list[Place]:
    bodies = (entry for entry in outer.node.attribute if entry.HasField("g") and outer.node.op_type != op)
    return [p for entry in bodies for p in places(entry.g, (*outer.site, entry.name)) if p.node.op_type == op]


def _meant(base: Candidate, everywhere: list[Place], refusal: Refusal) -> list[Place]:
    """A runtime that stops at the first refusal would refuse every node that is just like it."""
    typed = [place for place in everywhere if place.node.op_type == refusal.op]
    if refusal.node is None and not refusal.output:
        return typed
    kinds = {_likeness(base, place.node) for place in typed if place.node.name == refusal.node}
    return [place for place in typed if _likeness(base, place.node) in kinds] if len(kinds) == 1 else []


def _likeness(base: Candidate, node: NodeProto) -> Hashable:
    types, fixed = base.facts.types, constant_tensors(base)
    inputs = tuple((element_type(types.get(name)), name in fixed) for name in node.input)
    return node.domain, inputs, tuple(entry.SerializeToString() for entry in node.attribute)


def _cut_out(base: Candidate, sites: Collection[Site]) -> Candidate | None:
    if inner := [site for site in sites if len(site) > 1]:
        draft = Draft(base.case)
        for place in [draft.places[site] for site in inner]:
            if not _feed_from_outside(base, draft, place):
                return None
        case = draft.case()
        base = Candidate(case, base.facts.renewed(case))
    top = frozenset(node.id for node in base.case.nodes if (key_of(node.proto),) in sites)
    return apply([Cut(top)], base) if top else base


def _feed_from_outside(base: Candidate, draft: Draft, place: Place) -> bool:
    """Replace a node in a body by new inputs of the model."""
    at = next(at for at, node in enumerate(place.graph.node) if key_of(node) == place.site[-1])
    outputs = list(filter(None, place.node.output))
    del place.graph.node[at]
    for name in outputs:
        declared = base.facts.types.get(name)
        if not (dtype := element_type(declared)):
            return False
        value = generate(base.case, name, dtype, concrete_shape(dims_of(declared), {}, Recipe()), 0, Recipe())
        draft.add_input(fed := draft.fresh_name(name), base.facts.store.put(value))
        place.graph.node.insert(at, helper.make_node("Identity", [fed], [name]))
    return True
