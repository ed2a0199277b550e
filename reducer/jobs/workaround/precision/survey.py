"""Simulate narrow floats on a reference, and measure each part's range and error."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from reducer.edits.probes import with_probes, with_rounding
from reducer.graph.arithmetic import LARGEST
from reducer.graph.case import Case
from reducer.graph.tensor import Array
from reducer.jobs.workaround.precision.mix import Mix, Part
from reducer.subjects.runs import Run

Reference = Callable[[Case], Run | None]
Errors = Mapping[str, tuple[float, float]]  # The local and the inherited error, by the wide name of an output.


class Reading(NamedTuple):
    """Errors are relative."""

    peak: float = 0.0  # The largest true magnitude that it reads or writes.
    overflows: bool = False
    local: float = 0.0
    inherited: float = 0.0


def simulated(mix: Mix, kept: Collection[Part], narrow: int) -> Case:
    """The wide model, in which a tensor is rounded unless kept parts alone write and read it."""
    return _rounded(mix.wide, _floats(mix, (part for part in mix.parts if part not in kept)), narrow)


def survey(
    mix: Mix, narrow: int, samples: Sequence[Case], run: Reference, errors: Errors | None = None
) -> dict[Part, Reading]:
    """Ranges come from all the wide model's samples. Errors that are not given are simulated on the first."""
    names, peaks = _floats(mix, mix.parts), dict[str, float]()
    probed, probes = with_probes(mix.wide, names)
    for sample in samples:
        for name, peak in _read(run(probed.replace(feeds=sample.feeds)), probes).items():
            peaks[name] = max(peaks.get(name, 0.0), float(peak) if np.isfinite(peak) else 0.0)
    large = {name for name, peak in peaks.items() if peak > LARGEST.get(narrow, math.inf)}
    if errors is None:
        errors = _simulated_errors(mix, samples[0], [name for name in names if name not in large], narrow, run)
    return {
        part: Reading(
            max((peaks.get(name, 0.0) for name in _floats(mix, [part])), default=0.0),
            not large.isdisjoint(_floats(mix, [part])),
            *max(errors.get(name, (0.0, 0.0)) for name in part.outputs),
        )
        for part in mix.parts
    }


def _simulated_errors(mix: Mix, sample: Case, rounded: Sequence[str], narrow: int, run: Reference) -> Errors:
    """What overflows is not among the `rounded`, or nothing could be measured after it."""
    sampled, probes = with_probes(mix.wide.replace(feeds=sample.feeds), _floats(mix, mix.parts), samples=True)
    exact, noisy = _read(run(sampled), probes), _read(run(_rounded(sampled, rounded, narrow)), probes)
    total = {name: _relative(noisy[name], exact[name]) for name in exact.keys() & noisy.keys()}
    errors = {}
    for part in mix.parts:
        inherited = max((total.get(name, 0.0) for name in part.reads), default=0.0)
        for name in part.outputs:
            errors[name] = math.sqrt(max(total.get(name, 0.0) ** 2 - inherited**2, 0.0)), inherited
    return errors


def ranked(readings: Mapping[Part, Reading]) -> list[Part]:
    """What overflows comes first. A part that amplifies an error is helped only if those before it are kept too."""
    ahead: dict[str, float] = {}
    for part, reading in readings.items():
        ahead.update((name, max(ahead.get(name, 0.0), reading.local / 2)) for name in part.reads)

    def suspicion(part: Part) -> tuple[bool, float]:
        return readings[part].overflows, max(readings[part].local, *(ahead.get(n, 0.0) for n in part.outputs))

    return sorted(readings, key=suspicion, reverse=True)


def _floats(mix: Mix, parts: Iterable[Part]) -> list[str]:
    """The computed floats that the parts touch. Converters clamp a constant, so it does not overflow."""
    producer = mix.wide.index.producer
    names = (name for part in parts for name in (*part.reads, *(n for node in part.nodes for n in node.outputs)))
    return [n for n in dict.fromkeys(names) if n in producer and producer[n].op != "Constant" and mix.is_float(n)]


def _rounded(case: Case, names: Iterable[str], narrow: int) -> Case:
    return with_rounding(case, dict.fromkeys(names, narrow), TensorProto.FLOAT)


def _read(run: Run | None, probes: Mapping[str, str]) -> dict[str, Array]:
    return {name: run.outputs[output].array() for name, output in probes.items()} if run else {}


def _relative(got: Array, want: Array) -> float:
    if got.shape != want.shape or not np.isfinite(got[known := np.isfinite(want)]).all():
        return 1.0
    size = float(np.linalg.norm(want[known]))
    return min(float(np.linalg.norm(got[known] - want[known])) / size, 1.0) if size else 0.0
