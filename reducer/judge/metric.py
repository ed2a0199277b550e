"""Judge an output by its quality as a whole, and not element by element.

`repro.py` holds the source of each measure, so they use only numpy. Where the expected value is not finite,
nothing is asked of the actual one.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from reducer.base.errors import ReducerError

_FORMS = (
    "cosine:X or agree:X with X above 0 and up to 1, psnr:X with X in decibels, or top:K with K a whole number from 1. "
    "NAME= before it makes it one output's"
)
_EXACT_DECIBELS = 999.0  # JSON cannot hold infinity.


def cosine(actual: Any, expected: Any) -> Any:
    known = np.isfinite(expected)
    a, b = actual[known].astype(float), expected[known].astype(float)
    if not (np.isfinite(a).all() and a.any() and b.any()) or np.array_equal(a, b):
        return float(np.array_equal(a, b))
    a, b = a / np.abs(a).max(), b / np.abs(b).max()
    return np.sum(a * b) / np.sqrt(np.sum(a * a) * np.sum(b * b))


def psnr(actual: Any, expected: Any) -> Any:
    known = np.isfinite(expected)
    a, b = actual[known].astype(float), expected[known].astype(float)
    if not (np.isfinite(a).all() and b.any()) or np.array_equal(a, b):
        return np.inf if np.array_equal(a, b) else -np.inf
    with np.errstate(all="ignore"):
        return -10 * np.log10(np.mean(np.square((a - b) / np.abs(b).max())))


def top(actual: Any, expected: Any, k: Any) -> Any:
    a, b = (side.astype(float).reshape(-1, side.shape[-1]) for side in (actual, expected))
    best = b == b.max(axis=1, keepdims=True)
    chosen = np.take_along_axis(best & ~np.isnan(a), np.argsort(-a, axis=1, kind="stable")[:, :k], axis=1)
    return np.mean(chosen.any(axis=1) | ~best.any(axis=1))


def agree(actual: Any, expected: Any) -> Any:
    if expected.dtype.kind == "b" or (expected.dtype.kind in "iu" and expected.itemsize > 2):  # The classes themselves.
        return np.mean(actual == expected)
    a, b = (side.astype(float).reshape(-1, side.shape[-1]) for side in (actual, expected))
    best = b == b.max(axis=1, keepdims=True)
    chosen = np.take_along_axis(best & ~np.isnan(a), a.argmax(axis=1)[:, None], axis=1)
    return np.mean(chosen[:, 0] | ~best.any(axis=1))


_MEASURES: dict[str, Callable[..., Any]] = {"cosine": cosine, "psnr": psnr, "top": top, "agree": agree}


def parse_metrics(text: str) -> dict[str, Metric]:
    """Read `[NAME=]METRIC,...`. The keys are the patterns for outputs, and the empty one stands for all others."""
    found: dict[str, Metric] = {}
    for item in re.findall(r".*?(?::[^,=]*(?:,|$)|$)", text):
        if item or not found:
            pattern, _, metric = item.removesuffix(",").rpartition("=")
            if found.setdefault(pattern.strip(), parsed := Metric.parse(metric)) != parsed:
                raise ReducerError(f"--metric gives {pattern or 'the outputs'} two metrics; an output takes one")
    return found


@dataclass(frozen=True)
class Metric:
    """Every output of every sample must reach the bar. A higher score is better."""

    name: str
    value: float

    @classmethod
    def parse(cls, text: str) -> Metric:
        name, _, number = str(text).strip().partition(":")
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        allowed = {"psnr": 0 < value < _EXACT_DECIBELS, "top": value >= 1 and value % 1 == 0}
        allowed |= dict.fromkeys(("cosine", "agree"), 0 < value <= 1)
        if not allowed.get(name):
            raise ReducerError(f"cannot read --metric '{text}'; it takes {_FORMS}")
        return cls(name, value)

    def __str__(self) -> str:
        return f"{self.name}:{self.value:.15g}"

    @property
    def measure(self) -> Callable[..., Any]:
        return _MEASURES[self.name]

    @property
    def arguments(self) -> tuple[int, ...]:
        """What the measure takes after the two arrays."""
        return (int(self.value),) if self.name == "top" else ()

    @property
    def bar(self) -> float:
        return 1.0 if self.name == "top" else self.value

    @property
    def best(self) -> float:
        """The score of equal outputs."""
        return _EXACT_DECIBELS if self.name == "psnr" else 1.0

    def applies_to(self, shape: tuple[int, ...], holds_labels: bool) -> bool:
        """A row of one element has no ranking."""
        if holds_labels:
            return self.name == "agree" and math.prod(shape) > 0
        return math.prod(shape) > 0 and (self.name not in ("top", "agree") or shape[-1:] > (1,))

    def score(self, actual: Any, expected: Any) -> float:
        return float(np.clip(self.measure(actual, expected, *self.arguments), -_EXACT_DECIBELS, _EXACT_DECIBELS))

    def loss(self, score: float) -> float:
        """0 at best. Independent errors add up in this unit."""
        return 10 ** (-score / 10) if self.name == "psnr" else max(1 - score, 0.0)

    def shown(self, score: float) -> str:
        if self.name == "top":
            return f"the best class among the first {self.value:g} in {math.floor(1000 * score) / 10:g}% of the rows"
        if self.name == "agree":
            return f"the same best class in {math.floor(1000 * score) / 10:g}% of the rows"
        if self.name == "psnr":
            return f"a PSNR of {math.floor(10 * score) / 10:g} dB"
        digits = min(max(4, 2 - math.floor(math.log10(self.loss(score) or 1))), 15)
        return f"a cosine of {score:.{digits}f}"
