"""The inputs on which a workaround must hold: the user's, fresh values, and other sizes."""

from __future__ import annotations

import enum
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from reducer.base.errors import ReducerError
from reducer.graph.case import Case
from reducer.graph.roles import describes
from reducer.graph.tensor import FLOATS, Array
from reducer.inputs.both import with_original
from reducer.inputs.generate import Recipe, generate_inputs
from reducer.inputs.solve import independent_sizes
from reducer.judge.judge import Judge
from reducer.judge.undefined import random_outputs
from reducer.session.session import Session
from reducer.subjects.runs import Run
from reducer.tracing.trace import at_extent

Arrays = Mapping[str, Array]
Truth = Callable[[Case], Run | None]
_SPREADS = (1.0, 0.1)  # Of the noise in a fresh input, as a share of the values' own deviation.
_MOST_GROWN_BYTES = 256 << 20
_MOST_DIMENSIONS = 6  # That are changed one at a time. Each costs a run.


class Source(enum.Enum):
    GIVEN = enum.auto()  # By the user, or generated for the first check.
    VALUES = enum.auto()
    SIZES = enum.auto()


@dataclass(frozen=True, eq=False)
class Sample:
    case: Case  # The user's model, with these inputs.
    source: Source = Source.GIVEN

    def fed_to(self, changed: Case) -> Case:
        ours = self.case
        feeds = {name: feed for name, feed in ours.feeds.items() if name in changed.feeds}
        return changed.replace(
            feeds=feeds, profiles=ours.profiles, earlier=ours.earlier, original=changed.original and ours.original
        )


def fresh_samples(session: Session, first: Case, truth: Truth, gentle: bool = False) -> list[Sample]:
    """Those that the reference takes, and for which its outputs are as finite as for `first`.

    `gentle` ones stay near the user's values, as the quality of a quantised model holds only there.
    """
    first, is_finite = first.replace(earlier=()), bool((run := truth(first)) and run.finite)
    found: dict[str, Sample] = {first.key: Sample(first)}

    def takes(arrays: Arrays) -> Case | None:
        case = _with_arrays(session, first, arrays)
        return case if case.key not in found and (run := truth(case)) and (run.finite or not is_finite) else None

    for number in (1, 2) if run else ():
        tries = _other_values(session, first, number, _SPREADS[int(gentle or number > 1) :])
        if case := next(filter(None, map(takes, tries)), None):
            found[case.key] = Sample(case, Source.VALUES)
    for larger in (True, False) if run and first.dynamic else ():
        if case := _resized(session, first, larger, takes):
            found[case.key] = Sample(case, Source.SIZES)
    return list(found.values())[1:]


def have_one_size(samples: Sequence[Case]) -> bool:
    """Whether the model has dynamic dimensions, and none of them differs between these samples."""
    shapes = {tuple(feed.shape for _, feed in sorted(case.feeds.items())) for case in samples}
    return len(shapes) == 1 and bool(samples[0].dynamic)


def random_among_judged(judge: Judge, case: Case) -> list[str]:
    """The outputs that no sample can verify."""
    return sorted(random_outputs(case) - judge.criteria.selection.skipped({name: name for name in case.outputs}))


def _with_arrays(session: Session, case: Case, arrays: Arrays) -> Case:
    case = case.replace(feeds={**case.feeds, **{name: session.store.put(array) for name, array in arrays.items()}})
    everything = {name: feed.array() for name, feed in case.feeds.items()}
    return with_original(case, case.original, everything, session.store) if case.original else case


def _other_values(session: Session, case: Case, number: int, spreads: Sequence[float]) -> Iterator[dict[str, Array]]:
    """Ever nearer to the given values, since a model may take only some. What holds sizes stays as it is."""
    free = {name: feed for name, feed in case.tensor_feeds.items() if feed.nbytes and not describes(case, name, feed)}
    for spread, floats_only in [*((spread, False) for spread in spreads), (_SPREADS[-1], True)]:
        arrays = {}
        for name, feed in free.items():
            rng = np.random.default_rng([session.settings.seed, number, zlib.crc32(name.encode())])
            if feed.dtype in FLOATS:
                arrays[name] = _with_noise(feed.array(), spread, rng)
            elif feed.dtype == TensorProto.BOOL and feed.array().size == 1 and not floats_only:
                arrays[name] = np.asarray(feed.array() ^ (number == 1))  # It may choose a branch.
            elif "mask" not in name.lower() and feed.shape and not floats_only:
                arrays[name] = np.roll(feed.array(), number, axis=-1)
        yield arrays


def _with_noise(array: Array, spread: float, rng: np.random.Generator) -> Array:
    """A mask of ones and zeros stays one, and values that are all positive stay so."""
    values = array.astype(np.float64)
    known = values[np.isfinite(values)]
    if not known.size:
        return array
    if known.size > 1 and np.isin(known, (0, 1)).all():
        return rng.integers(0, 2, array.shape).astype(array.dtype) if spread == 1 else array
    size = known.std() if known.min() < known.max() else abs(known[0]) / 4 or 1.0
    with np.errstate(all="ignore"):
        noisy = values + spread * size * rng.standard_normal(array.shape)
    return np.asarray(np.abs(noisy) if known.min() >= 0 else noisy).astype(array.dtype)


def _resized(session: Session, case: Case, larger: bool, takes: Callable[[Arrays], Case | None]) -> Case | None:
    """An end of the profile. Without one, as many dynamic dimensions change as the model lets."""
    if case.profiles:
        return takes({name: at_extent(case, name, p.max if larger else p.min) for name, p in case.profiles.items()})
    if case.feed_bytes > _MOST_GROWN_BYTES:
        return None

    def sized(wanted: Mapping[str, int]) -> Case | None:
        try:
            made = generate_inputs(case, session.settings.seed + 1, {}, Recipe(), sizes=wanted)
        except ReducerError:
            return None
        return takes({n: x for n, x in made.items() if n in case.feeds and x.shape != case.feeds[n].shape})

    sizes = independent_sizes(case, {name: feed.shape for name, feed in case.tensor_feeds.items()})
    other = {name: 2 * size or 1 if larger else (size + 1) // 2 for name, size in sizes.items()}
    if (found := sized(other)) or len(sizes) == 1:
        return found
    for name in [name for name in sizes if other[name] != sizes[name]][:_MOST_DIMENSIONS]:
        if taken := sized({**sizes, name: other[name]}):
            sizes[name], found = other[name], taken
    return found
