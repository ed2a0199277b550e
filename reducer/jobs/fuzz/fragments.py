"""Small pieces of the user's own model, for the generator to splice in."""

from __future__ import annotations

import random

from onnx import ModelProto

from reducer.edits.anonymise import Anonymise
from reducer.edits.base import Edit, apply
from reducer.edits.cut import Cut, Feed
from reducer.edits.sizes.shrink import MakeStatic, Shrink
from reducer.edits.values import Replace, data_slots
from reducer.edits.variations import Toggle
from reducer.graph.case import STANDARD, Case
from reducer.graph.facts import Candidate
from reducer.graph.save import self_contained
from reducer.graph.tensor import FLOATS
from reducer.graph.types import value_info
from reducer.oracle.guard import Guard
from reducer.tracing.trace import ReferenceRunner, Trace

_TRIES = 80
_MOST_BYTES = 1 << 16


def fragments_of(case: Case, runner: ReferenceRunner, guard: Guard, seed: int) -> list[ModelProto]:
    """Neighbourhoods of random nodes, one for each list of operators, with their sizes shrunk."""
    rng, whole, found = random.Random(seed), Candidate(case, Trace(runner, case)), dict[tuple[str, ...], ModelProto]()
    centres = [node for node in case.nodes if node.op != "Constant"]
    for centre in (rng.choice(centres) for _ in range(_TRIES if centres else 0)):
        nodes = case.index.around([centre], rng.randint(2, 9))
        key = tuple(sorted(node.op for node in nodes))
        if key in found or any(node.count > 1 or node.proto.domain not in STANDARD for node in nodes):
            continue
        others = frozenset(case.index.nodes.keys() - {node.id for node in nodes})
        piece = apply([Cut(others, Feed.FIXED_SHAPES, False)], whole) or whole
        edits: list[Edit] = [
            MakeStatic(name, axis) for name, feed in piece.case.tensor_feeds.items() for axis in range(len(feed.shape))
        ]
        piece = (apply(edits, piece) if edits and piece.case.dynamic else None) or piece
        piece = apply([Shrink(None, rng.choice((2, 4, 8)))], piece) or piece
        for name in [name for name, feed in piece.case.tensor_feeds.items() if feed.dtype not in FLOATS]:
            piece = apply([Toggle(name)], piece) or piece  # Indices and sizes must keep their values.
        if piece.case.size.bytes > _MOST_BYTES:
            continue
        piece = _impersonal(piece, seed)
        if guard.runs_as_well(piece.case, case):
            values = piece.facts.values(name for name in piece.case.outputs if name in piece.case.index.producer)
            outputs = {name: value_info(name, value.dtype, value.shape) for name, value in values.items()}
            small = piece.case.replace(outputs=outputs, annotations={}, inputs=piece.case.free_inputs)
            if outputs and guard.is_valid(small, case):
                found[key] = self_contained(small)
                del found[key].graph.input[len(small.inputs) :]  # Old IR versions list the constants too.
    return list(found.values())


def _impersonal(piece: Candidate, seed: int) -> Candidate:
    """Without the user's names and weights, since a campaign prints its graphs as if they were all its own."""
    edits = [Replace(slot.name, "noise", seed) for slot in data_slots(piece.case)]
    piece = Replace.apply(edits, piece) or piece
    return Anonymise.apply([Anonymise()], piece) or piece


def leaves_its_domain(case: Case, runner: ReferenceRunner) -> bool:
    """Whether some node makes NaN or Inf of finite operands on the reference. A mask of -inf is a constant."""
    values = Trace(runner, case).values({name for node in case.nodes for name in (*node.reads, *node.outputs) if name})
    wild = {name for name, tensor in values.items() if not tensor.finite}
    makers = (node for node in case.nodes if node.op not in ("Constant", "ConstantOfShape"))
    return any(wild.isdisjoint(node.reads) and not wild.isdisjoint(node.outputs) for node in makers)
