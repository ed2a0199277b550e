"""Which inputs a model takes, by trying them on a reference."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from reducer.base.errors import ReducerError
from reducer.graph.arithmetic import PRODUCTS
from reducer.graph.case import Case
from reducer.graph.node import Node
from reducer.graph.tensor import Array, Shape
from reducer.inputs.generate import Recipe, generate_inputs
from reducer.inputs.solve import dynamic_sizes
from reducer.subjects.messages import names_in
from reducer.subjects.runs import Run, RunOptions, run_case
from reducer.subjects.runtime import Runtime
from reducer.tracing.trace import ReferenceRunner

_SHAPE = re.compile(r"[\[{(]\d+(?:, ?\d+)+[\]})]")
_MOST_QUOTED = 6


@dataclass(frozen=True)
class InputTrials:
    runner: ReferenceRunner
    reference: Runtime
    case: Case
    timeout: float

    def generated(
        self, recipe: Recipe, shapes: Mapping[str, Shape] | None = None, sizes: Mapping[str, int] | None = None
    ) -> dict[str, Array]:
        """Empty if they would be too large."""
        try:
            arrays = generate_inputs(self.case, 0, shapes or {}, recipe, sizes=sizes)
        except ReducerError:
            return {}
        return {name: array for name, array in arrays.items() if name in self.case.tensor_feeds}

    def run(self, arrays: Mapping[str, Array]) -> Run:
        feeds = {**self.case.feeds, **{name: self.runner.store.put(array) for name, array in arrays.items()}}
        return run_case(self.runner.executor, self.reference, self.case.replace(feeds=feeds), RunOptions(self.timeout))

    def takes(self, arrays: Mapping[str, Array], finite: bool = False) -> bool:
        return bool(arrays) and (self.run(arrays).finite if finite else self.run(arrays).executed)

    def other_size(self, taken: Mapping[str, int], dimension: str) -> dict[str, int] | None:
        """Sizes that the model takes, with another one for this dimension. None if it seems to take only the one.

        Dimensions may be tied in ways that their names do not show, so those of equal size also change together.
        """
        size = taken[dimension]
        alike = [each for each in taken if taken[each] == size]
        tries = [{**taken, dimension: 2 * size or 1}, {**taken, **dict.fromkeys(alike, 2 * size or 1)}]
        tries += [{each: 2 * n for each, n in taken.items()}, {dimension: 2 * size or 1}]
        tries += [{**taken, **dict.fromkeys(alike, other)} for other in (size + 1, size - 1, size // 2) if other > 0]
        for sizes in {tuple(each.items()): each for each in tries}.values():
            arrays = self.generated(Recipe(values="positive"), sizes=sizes)
            found = dynamic_sizes(self.case, {name: array.shape for name, array in arrays.items()})
            if found.get(dimension, size) != size and self.takes(arrays):
                return found
        return None

    def sized_like(self, run: Run) -> Iterator[dict[str, Array]]:
        """Inputs with sizes from the shapes that the error quotes, since one of them may be a frozen dimension's."""
        ours = dynamic_sizes(self.case, {name: feed.shape for name, feed in self.case.tensor_feeds.items()})
        shapes = [list(map(int, re.findall(r"\d+", each))) for each in _SHAPE.findall(run.reply.message)][::-1]
        tries = [dict(zip(ours, shape, strict=False)) for shape in shapes]
        sizes = dict.fromkeys(size for shape in shapes for size in shape if size > 1)
        tries += [{**rest, dim: n} for n in sizes for dim in reversed(ours) for rest in (ours, dict.fromkeys(ours, 1))]
        wanted = [each for each in {str({**ours, **each}): {**ours, **each} for each in tries}.values() if each != ours]
        return (self.generated(Recipe(), sizes=each) for each in wanted[:_MOST_QUOTED] if all(each.values()))

    def rejecting_node(self, run: Run) -> Node | None:
        """The one that the reference's error names, or the only one of the operator that it names."""
        named = {node.proto.name: node for node in self.case.nodes if node.proto.name}
        if found := names_in(run.reply.message, named):
            return named[found[0]]
        ops = names_in(run.reply.message, self.case.ops)[:1]
        typed = [node for node in self.case.nodes if node.op in ops]
        return typed[0] if len(typed) == 1 else None

    def is_tied_to_weights(self, run: Run) -> bool:
        """Whether a product rejects the size, as a convolution does another number of channels.

        No export could take another size there, so declaring it dynamic is loose, and no fault.
        """
        node = self.rejecting_node(run)
        return node.op in PRODUCTS if node else bool(names_in(run.reply.message, PRODUCTS))
