"""Whether ordinary rounding or an overflow explains a failure: does simulating them move the output as far?"""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reducer.base.failure import Difference, Failure, Kind
from reducer.compare import outputs as compare
from reducer.edits.precision import LARGEST, ULP, infinite_constants
from reducer.graph.containers import owner
from reducer.graph.facts import Candidate
from reducer.graph.lineage import wider_types
from reducer.graph.node import Node
from reducer.graph.tensor import Array, Tensor
from reducer.oracle.evidence import CauseKind
from reducer.oracle.noisy import NoisyRuns
from reducer.subjects.runs import Run
from reducer.subjects.subject import Subject
from reducer.tracing.trace import ReferenceRunner

# The share of the mismatch from which the noise explains it, and below which it clearly does not.
_EXPLAINS, _CLEARS = 1 / 4, 1 / 16
_SMALL, _SMALL_IF_QUANTISED, _GROSS = 0.05, 0.2, 0.1  # Of an output's root mean square.
_SEEDS = 3
_MOST_AMPLIFIERS = 3
_AFFORDABLE_BYTES = 512 << 20


class Origin(NamedTuple):
    """A tensor that goes wrong from inputs that are right."""

    name: str
    size: float  # Its true largest magnitude.
    dtype: int
    constant: str = ""  # One that its node reads, and that has overflowed already.

    @property
    def overflows(self) -> bool:
        return bool(self.constant) or self.size > LARGEST.get(self.dtype, math.inf)


@dataclass(frozen=True)
class Verdict:
    share: float | None = None  # Of the mismatch, that the noise amounts to. None if no reference could tell.
    origin: Origin | None = None

    @property
    def cause(self) -> CauseKind | None:
        if (self.share or 0) < _EXPLAINS:
            return None
        return CauseKind.OVERFLOW if self.origin and self.origin.overflows else CauseKind.ROUNDING

    @property
    def clears(self) -> bool:
        """Whether rounding is far too small to matter."""
        return self.share is not None and self.share < _CLEARS


class Amplifier(NamedTuple):
    node: Node
    before: float  # The relative error of its worst input,
    after: float  # and of its output.


class Simulation:
    def __init__(self, runs: NoisyRuns, failure: Failure) -> None:
        assert failure.difference
        self.runs = runs
        self._case = runs.case
        self.failure = failure
        self._found: Difference = failure.difference

    @classmethod
    def of(cls, subject: Subject, runner: ReferenceRunner, candidate: Candidate, failure: Failure) -> Simulation:
        assert failure.difference
        finite_in = failure.difference.finite_in
        if failure.kind is Kind.NAN and not failure.code:  # No reference has been asked.
            finite_in = wider_types(candidate.case)[0]
        return cls(NoisyRuns(subject, runner, candidate, finite_in), failure)

    @property
    def is_affordable(self) -> bool:
        """Whether it is worth a run of the model even where nothing points to rounding."""
        measured = "verdict" in vars(self)
        return measured or self.failure.kind is Kind.NAN or self._case.size.bytes <= _AFFORDABLE_BYTES

    @property
    def is_harmless(self) -> bool:
        small = self._found.spread <= (_SMALL_IF_QUANTISED if self.runs.quantises else _SMALL)
        return small and self.failure.wrong_values and self.verdict.cause is CauseKind.ROUNDING

    @cached_property
    def verdict(self) -> Verdict:
        runs, is_nan = self.runs, self.failure.kind is Kind.NAN
        if not ((is_nan or self.failure.wrong_values) and runs.noise):
            return Verdict(0.0)
        if not ((noisy := self._output(runs.noisy())) and self._wide):
            return Verdict()
        share = self._share(noisy)
        for seed in range(1, _SEEDS):  # What a model makes of a step is a matter of chance.
            if _CLEARS <= share < _EXPLAINS and (other := self._output(runs.noisy(seed=seed))):
                share = max(share, self._share(other))
        if not (runs.rounds and self._is_gross(noisy) and (origin := self._origin(by_nan=is_nan and share > 0))):
            return Verdict(share)
        if is_nan:
            return Verdict(1.0 if origin.overflows else share, origin)
        if share * _EXPLAINS <= 1:
            # Quantisation may be as gross by itself, beside an overflow that a mask hides.
            alone = self._output(runs.noisy(self.spoilt)) if runs.quantises else None
            return Verdict(share, None if alone and not self._is_gross(alone) else origin)
        # An overflow leaves no room for chance. A runtime that is far nearer had none, as it kept that tensor wide.
        rest = self._output(runs.noisy(runs.noise.keys() - self.spoilt))
        return Verdict(self._share(rest) if rest and not self._is_gross(rest) else 0.0)

    @cached_property
    def spoilt(self) -> dict[str, Origin]:
        """What leaves its type's range, in the graph's order. An infinity in the wide run is the model's own."""
        runs = self.runs
        names = [name for node in self._ancestors for name in node.outputs if name in runs.noise]
        wide, rounded = runs.probed(names) if runs.rounds else ({}, {})
        found = (Origin(name, float(peak), runs.noise[name].narrow) for name, peak in wide.items() if name in rounded)
        return {o.name: o for o in found if math.isfinite(o.size) and (o.overflows or not np.isfinite(rounded[o.name]))}

    def amplifiers(self) -> list[Amplifier]:
        """The nodes on the way to the output that multiply the error most."""
        runs = self.runs
        names = [name for node in self._ancestors for name in node.outputs if runs.type_of(name) in ULP]
        exact, noisy = runs.probed(names, samples=True)
        errors = {name: _relative_error(noisy[name], exact[name]) for name in exact.keys() & noisy.keys()}
        found = []
        for node in self._ancestors:
            own = (runs.noise[name] for name in node.outputs if name in runs.noise)
            floor = max((max(each.jitter, ULP.get(each.narrow, 0) / 2) for each in own), default=0.0)
            before = max([floor, *(errors.get(name, 0.0) for name in node.reads)])
            # An integer or a mask inherits the error of the floats behind it.
            after = max((errors.setdefault(name, before) for name in node.outputs), default=0.0)
            if before and after > 2 * before:
                found.append(Amplifier(node, before, after))
        return sorted(found, key=lambda each: each.before / each.after)[:_MOST_AMPLIFIERS]

    @cached_property
    def _ancestors(self) -> list[Node]:
        return self._case.index.upstream([owner(self._found.output, self._case.outputs)])

    def _output(self, run: Run | None) -> Tensor | None:
        return run.outputs.get(self._found.output) if run else None

    @cached_property
    def _wide(self) -> Tensor | None:
        return self._output(self.runs.wide)

    def _share(self, noisy: Tensor) -> float:
        """The smaller of the shares on average and at worst, so that noise everywhere hides no fault at one spot."""
        assert self._wide
        if self.failure.kind is Kind.NAN:
            return float(compare.count_spoilt(noisy, self._wide) > 0)
        found, wide = self._found, self._wide
        # The reference may be the one that rounds.
        worst = max(compare.worst_error(noisy, wide, found), compare.worst_error(wide, noisy, found))
        at_worst = worst / (found.severity if found.atol or found.rtol else found.error)
        return min(at_worst, compare.rms(noisy, wide) / found.rms if found.rms else math.inf, 1e9)

    def _is_gross(self, output: Tensor) -> bool:
        assert self._wide
        return compare.rms(output, self._wide) > _GROSS * compare.size_of(self._wide)

    def _origin(self, by_nan: bool) -> Origin | None:
        """Many healthy models overflow somewhere, as in a mask. This is the first place that ruins the output."""
        index, spoilt = self._case.index, self.spoilt
        origins = [origin for name, origin in spoilt.items() if spoilt.keys().isdisjoint(index.producer[name].reads)]

        def ruins(origin: Origin) -> bool:
            so_far = index.order[: index.position[index.producer[origin.name].id] + 1]
            output = self._output(self.runs.noisy({name for node in so_far for name in node.outputs}))
            return output is not None and (self._share(output) > 0 if by_nan else self._is_gross(output))

        at = 0 if not origins or ruins(origins[0]) else bisect.bisect_left(origins, True, 1, key=ruins)
        if at == len(origins):
            return None
        lost = infinite_constants(self._case) if self.runs.restores else {}
        read = (name for name in index.producer[origins[at].name].reads if name in lost)
        return origins[at]._replace(constant=next(read, ""))


def _relative_error(got: Array, want: Array) -> float:
    ordinary = np.isfinite(want) & np.isfinite(got) if got.shape == want.shape else np.zeros(0, bool)
    if not ordinary.any() or not (size := float(np.linalg.norm(want[ordinary]))):
        return 0.0
    return float(np.linalg.norm(got[ordinary] - want[ordinary])) / size
