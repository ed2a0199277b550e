"""A series of models that goes round the operators, and round each one's versions, types and attributes."""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Sequence

import onnx

from strategies._builder import Builder, Rules
from strategies._draft import RECIPES, Draft, Turn
from strategies._registry import schema_at
from strategies._tensors import Rejected

OPSETS = tuple(range(7, min(29, onnx.defs.onnx_opset_version()) + 1))  # The recipes were written for these.
_TRIES = 8


@functools.cache
def _versions(op: str, opsets: tuple[int, ...]) -> list[list[int]]:
    """For each version of the operator, the opsets that have it. Versions still in wide use are listed twice."""
    groups: dict[int, list[int]] = {}
    for opset in opsets:
        if schema := schema_at(op, opset):
            groups.setdefault(schema.since_version, []).append(opset)
    return [group for group in groups.values() for _ in range(1 + (max(group) >= 13))]


@functools.lru_cache(64)
def _order(seed: int | str, ops: frozenset[str], opsets: tuple[int, ...]) -> list[str]:
    usable = sorted(op for op in ops if op in RECIPES and _versions(op, opsets))
    return random.Random(seed).sample(usable, len(usable))


def build(
    seed: int | str, number: int, nodes: int, rules: Rules, opsets: Sequence[int] | None, dynamic: bool | None
) -> Builder | None:
    allowed = tuple(opsets or OPSETS)
    order, rng = _order(seed, rules.ops, allowed), random.Random(f"{seed} {number}")
    if not order:
        return None
    count, at = divmod(number, len(order))
    op = order[at]
    if rules.weights and rng.random() * max(1, *rules.weights.values()) >= rules.weights.get(op, 1):
        weights = [rules.weights.get(other, 1) for other in order]
        if not any(weights):
            return None
        op, count = rng.choices(order, weights)[0], rng.getrandbits(32)
    for _ in range(_TRIES):
        turn = Turn(f"{seed} {op}", count)
        opset = rng.choice(turn.choose("version", _versions(op, allowed)))
        g = Builder(rng, rules, opset, rng.random() > 0.85 if dynamic is None else dynamic, feeds={})
        with contextlib.suppress(Rejected):
            _surround(g, op, turn, nodes - 1)
            return g
        count = rng.getrandbits(32)
    return None


def _surround(g: Builder, op: str, turn: Turn, neighbours: int) -> None:
    """Other nodes come before it, after it, or both. Forms are written for opset 11 and later."""
    g.neighbours = neighbours > 0
    grows = g.neighbours and g.opset >= 11
    if grows and g.chance(0.15):  # Optimisers merge an operator with itself.
        RECIPES[op].build(Draft(g, op))
    elif grows and g.chance(0.35):
        g.grow(g.rng.randint(1, neighbours))
    RECIPES[op].build(Draft(g, op, turn))
    if grows and g.pool[-1].peak <= 200 and min(g.pool[-1].shape, default=0) >= 0:
        g.grow(neighbours + 1 - len(g.nodes))
