"""The inputs on which a workaround must hold: the user's, fresh values, and other sizes."""

from __future__ import annotations

import enum
import itertools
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
from reducer.inputs.solve import dynamic_sizes
from reducer.session.session import Session
from reducer.subjects.runs import Run
from reducer.tracing.trace import at_extent

Truth = Callable[[Case], Run | None]
_SPREADS = (1.0, 0.1)  # Of the noise in a fresh input, as a share of the values' own deviation.
_MOST_GROWN_BYTES = 256 << 20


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

    def take(source: Source, tries: Iterator[Mapping[str, Array]]) -> None:
        for case in (_with_arrays(session, first, arrays) for arrays in tries):
            if case.key not in found and (run := truth(case)) and (run.finite or not is_finite):
                found[case.key] = Sample(case, source)
                return

    for number in (1, 2) if run else ():
        take(Source.VALUES, _other_values(session, first, number, _SPREADS[int(gentle or number > 1) :]))
    for larger in (True, False) if run and first.dynamic else ():
        take(Source.SIZES, _other_sizes(session, first, larger))
    return list(found.values())[1:]


def _with_arrays(session: Session, case: Case, arrays: Mapping[str, Array]) -> Case:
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


def _other_sizes(session: Session, case: Case, larger: bool) -> Iterator[dict[str, Array]]:
    """An end of the profile. Without one, all dynamic dimensions change, or else one alone."""
    if case.profiles:
        yield {name: at_extent(case, name, each.max if larger else each.min) for name, each in case.profiles.items()}
        return
    sizes = dynamic_sizes(case, {name: feed.shape for name, feed in case.tensor_feeds.items()})
    other = {name: 2 * size or 1 if larger else (size + 1) // 2 for name, size in sizes.items()}
    alone = ({**sizes, name: other[name]} for name in list(sizes)[:4] if len(sizes) > 1)
    for wanted in itertools.chain([other], alone) if case.feed_bytes <= _MOST_GROWN_BYTES else ():
        try:
            made = generate_inputs(case, session.settings.seed + 1, {}, Recipe(), sizes=wanted)
        except ReducerError:
            continue
        yield {
            name: array for name, array in made.items() if name in case.feeds and array.shape != case.feeds[name].shape
        }
