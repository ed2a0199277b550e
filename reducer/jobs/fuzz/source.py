"""Where the models come from, and how they are steered away from what is already found."""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import onnx.defs
from onnx import ModelProto, TensorProto

import strategies
from reducer.base.errors import ReducerError, debugging
from reducer.base.units import plural
from reducer.graph.case import Case
from reducer.jobs.fuzz.fragments import fragments_of
from reducer.jobs.fuzz.identity import Bug
from reducer.jobs.fuzz.index import CampaignIndex
from reducer.jobs.fuzz.tester import Tester
from reducer.jobs.fuzz.trial import FAULTS
from reducer.oracle.guard import Guard
from reducer.search.journal import Journal
from reducer.session.samples import load_cases
from reducer.session.settings import Settings

# The kinds of model, in turn: so many nodes around one operator from its schema, or a graph of motifs and fragments.
_MOTIFS = 0
_FOR_RUNTIMES = (1, _MOTIFS, 1, 3, 1, _MOTIFS, 1, 4, _MOTIFS)
_FOR_TOOLS = (1, _MOTIFS, 3, _MOTIFS, 4)
_FOR_COSTLY_BUILDS = (1,) * 11 + (3,)
_FOR_USERS_MODELS = (_MOTIFS, 1, _MOTIFS, _MOTIFS, 3, _MOTIFS)
_LEAST_WEIGHT, _FIRM, _GENTLE = 0.1, 0.8, 0.96
_TURNS_FOR_A_PART = 0.25
_MOST_BARREN = 5000
_NEWEST_OPSETS = 7  # Packs use these, since few who build engines have older models.


class Source:
    def __init__(self, tester: Tester, index: CampaignIndex, ops: Collection[str]) -> None:
        self._tester, self._index, self._chosen = tester, index, frozenset(ops)
        self._seed = tester.session.settings.seed
        self._ops = set(ops or strategies.OPERATORS)
        self._opset: int | None = None
        self._fragments: list[ModelProto] = []
        backend = tester.runtime.backend
        self._costly = backend.times_kernels  # Each node adds to a build's time.
        self._turns: Sequence[int] = (
            _FOR_COSTLY_BUILDS if self._costly else _FOR_TOOLS if backend.rewrites else _FOR_RUNTIMES
        )

    @property
    def splices(self) -> bool:
        return bool(self._fragments)

    def study(self, path: Path) -> str:
        """From now on, draw on this model's operators, opset and fragments."""
        session, runner = self._tester.session, self._tester.runner
        [case] = load_cases(path, Settings(seed=self._seed), self._tester.runtime, session.store)
        pieces = fragments_of(case, runner, Guard(runner, Journal()), self._seed)
        self._fragments = [
            p for p in pieces if self._ops.issuperset(n.op_type for n in p.graph.node) or not self._chosen
        ]
        self._ops, self._opset = set(self._chosen or case.ops & self._ops), case.opset
        self._turns = _FOR_USERS_MODELS
        if not self._ops:
            raise ReducerError(f"{path} has no operator that models can be generated with")
        parts = f"{plural(len(self._ops), 'operator')} and {plural(len(self._fragments), 'fragment')}"
        spliced = {node.op_type for piece in self._fragments for node in piece.graph.node}
        untested = "" if self._chosen else ", ".join(sorted(case.ops - self._ops - spliced))
        return f"drawing on {parts} of {path.name}" + (f"; no model will have its {untested}" if untested else "")

    def draw(self, count: int) -> Iterator[Case]:
        """The next so many models. The restrictions and the weights leave some numbers without one."""
        index = self._index
        index.drawn = max(index.drawn, index.models)  # The first release passed over none.
        opsets = [self._opset] if self._opset else index.opsets or list(strategies.OPSETS)
        if self._tester.packer:  # A pack has one opset: the newest, or now and then an older one.
            rng = random.Random(f"opset {self._seed} {index.drawn}")
            opsets = [rng.choice([opsets[-1], rng.choice(opsets[-_NEWEST_OPSETS:])])]
        # A target without int64 still computes shapes with it.
        lacking = {*strategies.TYPES} - {*(index.types or strategies.TYPES), TensorProto.INT64}
        avoid = {*itertools.product(self._ops, lacking), *(index.unsupported or ())}
        weights = {op: _richness(op) * index.weights.get(op, 1) for op in self._ops}
        barren = 0
        while count and time.monotonic() < self._tester.deadline:
            case, index.drawn = None, index.drawn + 1
            with contextlib.suppress(*(() if debugging() else FAULTS)):
                case = self._model(index.drawn - 1, opsets, avoid, weights)
            count, barren = (count - 1, 0) if case else (count, barren + 1)
            if case:
                yield case
            elif barren > _MOST_BARREN:
                raise ReducerError(
                    "no model can be built from these operators that the target takes; add some to --ops"
                )

    def discourage(self, bug: Bug) -> None:
        """Gently if it has needs: then most uses of its operators pass, and may show another bug."""
        weights, ops = self._index.weights, bug.core
        factor = _GENTLE if bug.needs else _FIRM
        for op in ops:
            weights[op] = max(_LEAST_WEIGHT, weights.get(op, 1) * factor ** (1 / len(ops)))

    def _model(
        self, number: int, opsets: list[int], avoid: set[tuple[str, int]], weights: dict[str, float]
    ) -> Case | None:
        index, (rounds, turn) = self._index, divmod(number, len(self._turns))
        nodes = self._turns[turn]
        if nodes == _MOTIFS:
            seed = f"{self._seed} {number}"
            drawn = strategies.sample(
                seed,
                random.Random(f"size {seed}").randint(2, 10),
                ops=self._ops,
                opsets=[opset for opset in opsets if opset >= 13] or opsets,
                weights=index.weights,
                avoid=avoid,
                fragments=self._fragments,
            )
        else:
            drawn = strategies.variant(
                f"{self._seed} {nodes}",
                rounds * self._turns.count(nodes) + self._turns[:turn].count(nodes),
                nodes,
                ops=self._ops,
                dtypes=index.types,
                opsets=opsets,
                dynamic=False if self._costly else None,
                weights=weights,
                avoid=avoid,
            )
        return self._tester.case(*drawn) if drawn else None


@functools.cache
def _richness(op: str) -> float:
    """An operator with few inputs and attributes has few ways to go wrong, so it gets fewer turns."""
    if not onnx.defs.has(op):
        return 1.0
    schema = onnx.defs.get_schema(op)
    return min(1.0, _TURNS_FOR_A_PART * max(1, len(schema.inputs) + len(schema.attributes)))
