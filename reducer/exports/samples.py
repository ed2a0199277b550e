"""The inputs on which exports break: other values and scales, and other sizes of what is declared dynamic."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TensorProto

from reducer.base.errors import ReducerError
from reducer.graph.case import Case
from reducer.graph.store import Store
from reducer.graph.tensor import FLOATS, Array, Shape, Tensor
from reducer.graph.types import Dim, dims_of, value_info
from reducer.inputs.generate import Recipe, generate_inputs
from reducer.inputs.solve import dynamic_sizes
from reducer.sandbox.worker.exports import Dimension, Leaf

Change = Callable[[Array], Array]
_STRUCTURED = re.compile("mask|position", re.IGNORECASE)  # Their values follow from the sizes.
_MOST_ALONE, _MOST_GROWN_BYTES = 4, 256 << 20
_SCALES: dict[str, Change] = {
    "multiplied by 0.1": lambda x: x * 0.1,
    "multiplied by 10": lambda x: x * 10,
    "negated": lambda x: -x,
    "set to 0": np.zeros_like,
}
# Values within 1 are still far from where a function saturates when they are ten times as large.
_OF_FAINT: dict[str, Change] = {"multiplied by 100": lambda x: x * 100}
# Tried where the tracer saw a value leave the graph, to reach the other side of a threshold.
_AIMED: dict[str, Change] = {
    "made positive, plus 1": lambda x: abs(x) + 1,
    "made negative, minus 1": lambda x: -abs(x) - 1,
    "multiplied by 1,000": lambda x: x * 1000,
    "multiplied by 0.001": lambda x: x * 0.001,
    "multiplied by 3": lambda x: x * 3,
}


@dataclass(frozen=True, eq=False)
class Sample:
    values: Mapping[str, Tensor]  # By their positions among the leaves.
    words: str
    is_given: bool = False
    is_resized: bool = False


class Samples:
    def __init__(
        self, leaves: Sequence[Leaf], example: Mapping[str, Tensor], names: Mapping[str, str], store: Store, seed: int
    ) -> None:
        """`names` has each position's name in the model."""
        self.example = Sample(example, "the example", is_given=True)
        self._leaves = {str(at): leaf for at, leaf in enumerate(leaves) if leaf["is_tensor"]}
        self._names = {at: names.get(at) or leaf["given"] or leaf["name"] for at, leaf in self._leaves.items()}
        self._arrays = {at: example[at].array() for at in self._leaves}
        self._floats = [
            at for at, x in self._arrays.items() if example[at].dtype in FLOATS and not self._is_mask(at, x)
        ]
        self._store, self._seed, self._rng = store, seed, np.random.default_rng(seed)
        self.fresh = self._sample({at: self._drawn(at, x.shape) for at, x in self._arrays.items()}, "other values")

    def made_up(self, model: Case | None, is_aimed: bool) -> Iterator[Sample]:
        """Those that are likeliest to show something come first."""
        pairs = itertools.zip_longest(self.resized(model), self._revalued(is_aimed))
        return filter(None, itertools.chain.from_iterable(pairs))

    def nudged(self, sample: Sample) -> Sample:
        """By a few roundings, which is enough to break a tie."""

        def nudge(at: str) -> Array:
            x, usual = sample.values[at].array(), abs(self._arrays[at].astype(np.float64))
            size = 1e-6 * (usual[np.isfinite(usual)].max(initial=0) or 1)
            return np.asarray(x + size * self._rng.standard_normal(x.shape))

        return Sample({**sample.values, **self._stored({at: nudge(at) for at in self._floats})}, sample.words)

    def _revalued(self, is_aimed: bool) -> Iterator[Sample]:
        yield self.fresh
        whole = {at: x for at, x in self._arrays.items() if at not in self._floats and x.size}
        rows = {at: x for at, x in whole.items() if x.shape and x.shape[-1] > 1}
        masks = {at: x for at, x in rows.items() if self._is_mask(at, x)}
        uniform = {at: x for at, x in masks.items() if x.min() == x.max() and x.flat[0] in (0, 1)}
        for end in ("end", "start") if uniform else ():  # Any other mask has a meaning that is not known.
            padded = {at: _padded(x, end, not x.flat[0]) for at, x in uniform.items()}
            yield self._sample(padded, f"the example, with {self._listed(uniform)} padded at the {end}")
        if tokens := {at: x for at, x in rows.items() if at not in masks and not _STRUCTURED.search(self._names[at])}:
            padded = {at: _padded(x, "end", 0) for at, x in tokens.items()}
            yield self._sample(padded, f"the example, with zeros at the end of {self._listed(tokens)}")
        is_faint = all(abs(self._arrays[at].astype(np.float64)).max(initial=0) <= 1 for at in self._floats)
        scales = {**_SCALES, **(_OF_FAINT if is_faint else {}), **(_AIMED if is_aimed else {})}
        for words, change in scales.items() if self._floats else ():
            changed = {at: change(self._arrays[at].astype(np.float64)) for at in self._floats}
            yield self._sample(changed, f"the example, with {self._listed(changed)} {words}")
        for at, x in itertools.islice(whole.items(), _MOST_ALONE * is_aimed):
            for value in (0, 1) if self._is_mask(at, x) else dict.fromkeys([x.min(), x.max(), x.max() - 1, 0]):
                yield self._sample({at: np.full_like(x, value)}, f"the example, with {self._listed([at])} all {value}")

    def resized(self, model: Case | None) -> Iterator[Sample]:
        """The first has every dimension changed."""
        shell, bounds = self._declared(model)
        sizes = dynamic_sizes(shell, {self._names[at]: x.shape for at, x in self._arrays.items()})
        sums = _sums(shell, sizes)
        free = [dim for dim in sizes if dim not in sums]
        changes: list[Callable[[int], int]] = [
            lambda n: 2 * n + 1,
            lambda n: (n + 1) // 2,
            lambda n: 2 * n,
            lambda _: 1,
        ]
        tries = [{dim: change(sizes[dim]) for dim in free} for change in changes]
        changes = [lambda n: n + 1, lambda _: 1, lambda _: 3, lambda n: n - 1, lambda n: max(4 * n, 130)]
        for change in changes:
            tries += [{dim: change(sizes[dim])} for dim in free[:_MOST_ALONE]]
        seen = [sizes]
        for wanted in ({**sizes, **{dim: _within(n, bounds.get(dim)) for dim, n in each.items()}} for each in tries):
            for dim, pairs in sums.items():
                wanted[dim] = sum(map(wanted.__getitem__, pairs[0]))
            if any(wanted[dim] != wanted[one] + wanted[other] for dim, pairs in sums.items() for one, other in pairs):
                continue
            growth = math.prod(max(1.0, size / (sizes[dim] or 1)) for dim, size in wanted.items())
            if wanted not in seen and growth * sum(x.nbytes for x in self._arrays.values()) < _MOST_GROWN_BYTES:
                seen.append(wanted)
                yield from self._with_sizes(shell, wanted)

    def _with_sizes(self, shell: Case, wanted: Mapping[str, int]) -> Iterator[Sample]:
        try:
            made = generate_inputs(shell, self._seed, {}, Recipe(), sizes=wanted)
        except ReducerError:
            return
        arrays = {
            at: made[name] if _STRUCTURED.search(name) and at not in self._floats else self._drawn(at, made[name].shape)
            for at, name in self._names.items()
            if made[name].shape != self._arrays[at].shape
        }
        shapes = [f"'{self._names[at]}' of shape {list(x.shape)}" for at, x in arrays.items()]
        words = ", ".join([*shapes[:_MOST_ALONE], *["and so on"] * (len(shapes) > _MOST_ALONE)])
        yield Sample({**self.example.values, **self._stored(arrays)}, f"generated inputs: {words}", is_resized=True)

    def _declared(self, model: Case | None) -> tuple[Case, dict[str, Dimension]]:
        """A model with only inputs. They are dynamic where the exported ones are, and where the user asked for it."""
        inputs, bounds = {}, {}
        for at, leaf in self._leaves.items():
            name, shape = self._names[at], self._arrays[at].shape
            known = dims_of(model.inputs[name].type) if model and name in model.inputs else None
            dims: list[Dim] = []
            for axis, (size, asked) in enumerate(zip(shape, leaf["dims"], strict=True)):
                theirs = known[axis] if known and axis < len(known) else size
                ours = (asked["name"] or f"size_{size}") if asked else size
                dims.append(dim := theirs if isinstance(theirs, str) else ours)
                if asked and isinstance(dim, str):
                    bounds[dim] = asked
            inputs[name] = value_info(name, self.example.values[at].dtype, dims)
        return Case(ModelProto(), (), inputs, {}, {}, {}), bounds

    def _drawn(self, at: str, shape: Shape) -> Array:
        """From the example's own values, so that indices stay in range. Floats get noise, so that none are tied."""
        x = self._arrays[at]
        if not x.size or (shape == x.shape and _STRUCTURED.search(self._names[at]) and at not in self._floats):
            return np.resize(x, shape)
        drawn = np.asarray(self._rng.choice(x.ravel(), shape))
        known = x[np.isfinite(x)].astype(np.float64) if at in self._floats else None
        if known is None or not known.size:
            return drawn
        spread = known.std() / 4 if known.min() < known.max() else abs(known[0]) / 4 or 1.0
        noisy = drawn + spread * self._rng.standard_normal(shape)
        return np.asarray(np.abs(noisy) if known.min() >= 0 and known.max() > 0 else noisy)

    def _is_mask(self, at: str, x: Array) -> bool:
        return self.example.values[at].dtype == TensorProto.BOOL or (
            "mask" in self._names[at].lower() and len(np.unique(x)) <= 2
        )

    def _sample(self, arrays: Mapping[str, Array], words: str) -> Sample:
        return Sample({**self.example.values, **self._stored(arrays)}, words)

    def _stored(self, arrays: Mapping[str, Array]) -> dict[str, Tensor]:
        with np.errstate(all="ignore"):
            return {at: self._store.put(np.asarray(x).astype(self._arrays[at].dtype)) for at, x in arrays.items()}

    def _listed(self, positions: Sequence[str] | Mapping[str, object]) -> str:
        names = [f"'{self._names[at]}'" for at in positions]
        return " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more"


def _sums(shell: Case, sizes: Mapping[str, int]) -> dict[str, list[tuple[str, str]]]:
    """The dimensions that may be the sum of two others, as a mask's length is of the past and the new tokens.

    The smallest comes first. A batch, which is the first axis, takes no part.
    """
    batches = {dims[0] for value in shell.inputs.values() if (dims := dims_of(value.type))}
    lengths = sorted((dim for dim in sizes if dim not in batches and sizes[dim]), key=sizes.__getitem__)
    pairs = list(itertools.combinations(lengths, 2))
    found = {dim: [(a, b) for a, b in pairs if sizes[a] + sizes[b] == sizes[dim]] for dim in lengths}
    return {dim: each for dim, each in found.items() if each}


def _padded(rows: Array, end: str, value: int) -> Array:
    padded, count = rows.copy(), max(1, rows.shape[-1] // 4)
    padded[..., slice(count) if end == "start" else slice(-count, None)] = value
    return padded


def _within(size: int, bounds: Dimension | None) -> int:
    return min(max(size, bounds["least"]), bounds["most"] or size + bounds["least"]) if bounds else max(size, 1)
