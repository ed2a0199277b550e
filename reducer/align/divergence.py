"""Which links between a converted model and its original can be trusted, and where the two first part.

A cut at a false link would make a difference that the conversion does not have. A name may have moved to another
tensor, as when a BatchNormalization is folded into its Conv.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from onnx import TensorProto

from reducer.align.alignment import Alignment, Region, align
from reducer.align.drift import local_errors, relative_error, samples_of_both, total_errors
from reducer.align.likeness import is_alike
from reducer.edits.pair.sides import converted_to, facts_of_original
from reducer.edits.pair.view import Side
from reducer.edits.samples import Sample, sampled
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.lineage import narrowing
from reducer.graph.tensor import Shape
from reducer.graph.types import element_type

# Relative errors within which two tensors are the same one, by the precision that the conversion has left.
_EXACT, _HALVED, _QUANTISED = 1e-4, 0.02, 0.1
_RELATED = 0.7  # After a lossy conversion, a name is believed up to here.
_MOST_PATCHED, _MOST_RIVALS, _PATCHED_NODES = 24, 4, 40
_MOST_MEASURED = 96
_CANCELLED = 4  # An error that falls by this factor in one region may have been none.
_GLANCE = slice(None, None, 16)


def borne_out(pair: Candidate) -> Alignment:
    """The links up to the first divergence, and those that are right beside or behind it."""
    return _verdict(pair)[0]


def suspects(pair: Candidate) -> list[Region]:
    """Regions of `borne_out` that may make the difference, the likeliest first."""
    return _verdict(pair)[1]


def uncontradicted(pair: Candidate) -> Alignment:
    """All the proposed links but those that the values refute. Unlike `borne_out`, it keeps a link that is only wrong.

    A link is false if the shapes differ, or if its reader is right with it and wrong with the original's value.
    """
    proposed, (got, want) = align(pair.case), samples_of_both(pair)
    sampled_twice = (region for region in proposed.regions if region.output in got and region.origin in want)
    alignment = _without(proposed, {r.origin for r in sampled_twice if got[r.output].shape != want[r.origin].shape})
    total, floor = total_errors(pair, alignment), noise_floor(pair.case)

    def off(region: Region, bar: float) -> list[str]:
        return [name for name in alignment.reads(region) if total.get(name, 0.0) > bar]

    bars = {region: max(floor, _CANCELLED * total.get(region.origin, math.inf)) for region in alignment.regions}
    healing = [region for region in alignment.regions if off(region, bars[region])]
    local = local_errors(pair, alignment, healing) if healing else {}
    false: dict[str, float] = {}  # Each with the bar of the region that refutes it.
    for region in reversed(alignment.regions):
        if region.origin in false or local.get(region, 0.0) > bars[region]:
            bar = false.get(region.origin, bars[region])
            false |= dict.fromkeys(off(region, bar), bar)
    return _without(alignment, false.keys())


def _without(alignment: Alignment, origins: Collection[str]) -> Alignment:
    """The outputs stay linked."""
    ends = set(map(Side.of(alignment.original).root, alignment.original.outputs))
    roots = {name: origin for name, origin in alignment.roots.items() if origin in ends or origin not in origins}
    return Alignment(alignment.case, roots) if origins else alignment


def _verdict(pair: Candidate) -> tuple[Alignment, list[Region]]:
    case = pair.case
    if "divergence" not in case.memo:
        proposed = align(case)
        unlike = [region for region in proposed.regions if not is_alike(proposed, region)]
        # With all else written alike, the links around one region are true, and no value need be looked at.
        if (
            noise_floor(case) == _EXACT
            and _defined_alike(case, proposed.original)
            and len(unlike) <= 1 < len(proposed.regions)
        ):
            case.memo["divergence"] = proposed, unlike
        else:
            alignment = _Witness(pair, proposed, unlike).alignment()
            case.memo["divergence"] = alignment, _ranked(pair, alignment)
    found: tuple[Alignment, list[Region]] = case.memo["divergence"]
    return found


def _defined_alike(case: Case, original: Case) -> bool:
    """Whether nodes that are written alike mean the same."""
    return case.opset == original.opset and case.shell.functions == original.shell.functions


def noise_floor(case: Case) -> float:
    return {0: _EXACT, TensorProto.FLOAT16: _HALVED}.get(narrowing(case, case.original), _QUANTISED)


def _ranked(pair: Candidate, alignment: Alignment) -> list[Region]:
    """An error that dies out before the outputs comes last. A sample may miss one, so unlike regions follow."""
    total, floor, lasting = total_errors(pair, alignment), noise_floor(pair.case), set(pair.case.outputs)
    growth: dict[Region, float] = {}
    for region in reversed(alignment.regions):
        error, reads = total.get(region.origin, 0.0), alignment.reads(region)
        if error <= floor:
            lasting.discard(region.origin)
        lasting.update(reads if region.origin in lasting else ())
        inherited = max((total.get(name, 0.0) for name in reads), default=0.0)
        growth[region] = error - inherited if math.isfinite(inherited) else 0.0
    grown = [region for region in alignment.regions if growth[region] > _EXACT]
    local: dict[Region, float] = {}
    if floor > _EXACT:  # Errors add up in squares, so a late one hardly shows in the growth.
        local = local_errors(pair, alignment, sorted(grown, key=lambda region: -growth[region])[:_MOST_MEASURED])
    grown.sort(key=lambda region: (region.origin not in lasting, -local.get(region, 0.0)))
    return list(dict.fromkeys([*grown, *(r for r in alignment.regions if not is_alike(alignment, r))]))


class _Witness:
    """Judges links by the values of one run of each side."""

    def __init__(self, pair: Candidate, proposed: Alignment, unlike: Collection[Region]) -> None:
        self._pair = pair
        self._proposed = proposed
        self._unlike = set(unlike)
        self._ours, self._theirs = Side.of(pair.case), Side.of(proposed.original)
        self._got, self._want = samples_of_both(pair)
        self._floor = noise_floor(pair.case)

    def alignment(self) -> Alignment:
        roots = self._trusted()
        finder = _Finder(self._theirs, self._want, _unlinked(self._theirs, roots.values()), self._floor)
        for name in _unlinked(self._ours, roots):
            if origin := finder.take(self._sample(self._got, name), self._ours.op(name)):
                roots[name] = origin
        return Alignment(self._pair.case, roots | self._frontier(roots))

    def _sample(self, samples: Mapping[str, Sample], root: str) -> Sample | None:
        return samples.get(self._ours.last(self._ours.copies(root)))

    def _trusted(self) -> dict[str, str]:
        """Those whose values agree, and those that are computed alike from such ones."""
        proposed, total = self._proposed, total_errors(self._pair, self._proposed)
        near, trusted = 10 * _EXACT if self._floor == _EXACT else _RELATED, set(proposed.original.free_inputs)
        for region in proposed.regions:
            follows = region not in self._unlike and trusted.issuperset(proposed.reads(region))
            if follows or total.get(region.origin, math.inf) <= near:
                trusted.update(self._theirs.copies(self._theirs.root(region.origin)))
        return {name: origin for name, origin in proposed.roots.items() if origin in trusted}

    def _frontier(self, roots: Mapping[str, str]) -> dict[str, str]:
        """Link a tensor that has gone wrong to the one whose value, put in its place, mends what follows."""
        case, ours, theirs = self._pair.case, self._ours, self._theirs
        wrong = [n for n in case.outputs if relative_error(self._got.get(n), self._want.get(n)) > self._floor]
        astray, lost = _behind(ours, wrong, roots), _behind(theirs, wrong, roots.values())
        outputs = set(map(ours.root, case.outputs))
        rivals = ((name, self._rivals(name, lost, roots)) for name in astray if name not in outputs)
        for name, origins in itertools.islice((each for each in rivals if each[1]), _MOST_PATCHED):
            for origin in origins:
                finder = _Finder(theirs, self._want, (other for other in lost if other != origin), self._floor)
                if any(finder.take(sample, "") for sample in self._patched(name, origin)):
                    return {name: origin}
        return {}

    def _rivals(self, name: str, lost: Collection[str], roots: Mapping[str, str]) -> list[str]:
        sample, proposed = self._sample(self._got, name), self._proposed.roots.get(name)
        if sample is None:
            return []
        nodes = self._pair.case.index.upstream([name], roots)
        sources = {roots[read] for node in nodes for read in node.reads if read in roots and read in self._ours.data}
        index = self._theirs.case.index
        reached = index.downstream(node for source in sources for node in index.consumers.get(source, ()))
        shaped = [o for o in lost if o in reached and o in self._want and self._want[o].shape == sample.shape]
        named = [o for o in lost if o == proposed]
        alike = [o for o in shaped if self._theirs.op(o) == self._ours.op(name)]
        return list(dict.fromkeys([*named, *alike[:1], *shaped]))[:_MOST_RIVALS]

    def _patched(self, name: str, origin: str) -> Iterable[Sample]:
        """Samples of the tensors that follow `name`, once it holds the value of `origin`."""
        case, facts = self._pair
        after = case.index.downstream(case.index.consumers.get(name, ()))
        nodes = [node for node in case.index.order if not after.isdisjoint(node.outputs)][:_PATCHED_NODES]
        made = [output for node in nodes for output in node.outputs]
        if not (true := facts_of_original(self._pair).values([origin])):
            return ()
        known = facts.values({read for node in nodes for read in node.reads} - {name, *made})
        known[name] = converted_to(true[origin], element_type(facts.types.get(name)), facts.store)
        constants = {read: value.named(read) for read, value in known.items()}
        part = case.replace(
            nodes=tuple(nodes), inputs={}, outputs={}, constants=constants, annotations={}, feeds={}, profiles={}
        )
        telling = (n for n in made if n in self._ours.data and self._ours.root(n) != name)
        return sampled(Candidate(part, facts.renewed(part)), telling).values()


def _unlinked(side: Side, linked: Iterable[str]) -> list[str]:
    taken = set(linked)
    return [name for node in side.computing for name in node.outputs if name not in taken]


def _behind(side: Side, outputs: Iterable[str], linked: Iterable[str]) -> dict[str, None]:
    """In order, the tensors from which these outputs are reached past no link."""
    nodes = side.case.index.upstream(outputs, set(linked))
    return dict.fromkeys(name for node in nodes if node.id in side.computing_ids for name in node.outputs)


class _Finder:
    """Looks tensors up by their values. One with a single value all over could be any."""

    def __init__(self, side: Side, samples: Mapping[str, Sample], names: Iterable[str], near: float) -> None:
        self._side = side
        self._samples = samples
        self._near = near
        self._names: dict[Shape, list[str]] = defaultdict(list)
        for name in names:
            if name in samples and np.unique(samples[name].values).size > 1:
                self._names[samples[name].shape].append(name)
        self._glances = {
            shape: np.array([samples[name].values[_GLANCE] for name in names]) for shape, names in self._names.items()
        }
        self._taken: set[str] = set()

    def take(self, sample: Sample | None, op: str) -> str | None:
        """The nearest, if it is near, and each only once. Of equals, the first that this operator makes."""
        if sample is None or sample.shape not in self._glances:
            return None
        with np.errstate(all="ignore"):
            gaps = np.nansum(np.abs(self._glances[sample.shape] - sample.values[_GLANCE]), axis=1)
        nearest = (self._names[sample.shape][at] for at in np.argsort(gaps, kind="stable"))
        free = itertools.islice((name for name in nearest if name not in self._taken), 8)
        errors = {name: error for name in free if (error := relative_error(sample, self._samples[name])) <= self._near}
        found = min(errors, key=lambda name: (errors[name], self._side.op(name) != op), default=None)
        self._taken.update(filter(None, [found]))
        return found
