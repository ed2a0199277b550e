"""Put a generation into words, and plot its error by step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypedDict

from reducer.base.units import plural

_WIDTH, _HEIGHT = 64, 4
_BARS = " ▁▂▃▄▅▆▇█"
_MOST_TEXT = 600


class Generation(TypedDict):
    """Steps count from 1, which is the run on the prompt. Positions count from 0."""

    steps: int  # That were compared.
    first_wrong_step: int | None  # None if every step that was judged is faithful.
    position: int | None  # Of the last token that this step is fed.
    agreement: float  # The share of the steps whose best token is the reference's.
    first_other_token: int | None  # The first step whose best token is another.
    errors: list[float | None]  # Of each step's logits, relative to their size. None stands for NaN or Inf.
    judged_steps: list[int]
    text: str | None  # What the model writes when it is fed its own tokens.
    reference_text: str | None


def without_texts(found: Generation) -> Generation:
    """For a bundle, since the texts tell of the user's prompt and model."""
    return {**found, "text": None, "reference_text": None}


def lines(found: Generation) -> list[tuple[str, str]]:
    """Each is a label and its text."""
    steps, said = found["steps"], []
    if step := found["first_wrong_step"]:
        said.append(f"Step {step} is the first that is wrong, at position {found['position']}.")
    if steps:
        agreeing = round(found["agreement"] * steps, 1)
        other = f", and first differs at step {at}" if (at := found["first_other_token"]) else ""
        said.append(f"The best token agrees in {agreeing:g} of {plural(steps, 'step')}{other}.")
    rows = [("Generation", " ".join(said)), *(("", line) for line in plot(found["errors"], step))]
    if found["reference_text"] is not None and found["text"] == found["reference_text"]:
        return [*rows, ("Both write", _quoted(found["reference_text"]))]
    texts = {"The reference writes": found["reference_text"], "The model writes": found["text"]}
    return [*rows, *((label, _quoted(text)) for label, text in texts.items() if text is not None)]


def plot(errors: Sequence[float | None], marked: int | None) -> list[str]:
    """The logits' error on a logarithmic scale. Where a column stands for several steps, it shows their worst."""
    sizes = [error for error in errors if error]
    if len(errors) < 2 or not (sizes or None in errors):
        return []
    low = math.floor(math.log10(min(sizes, default=0.1)))
    high = max(math.ceil(math.log10(max(sizes, default=1))), low + 1)
    width = math.ceil(len(errors) / _WIDTH)
    groups = [errors[at : at + width] for at in range(0, len(errors), width)]

    def cell(group: Sequence[float | None], row: int) -> str:
        if None in group:
            return "x"
        worst = max(filter(None, group), default=0)
        eighths = max(round((math.log10(worst) - low) / (high - low) * _HEIGHT * 8), 1) if worst else 0
        return _BARS[min(max(eighths - 8 * row, 0), 8)]

    labels = {_HEIGHT - 1: f"1e{high}", 0: f"1e{low}"}
    rows = [f"  {labels.get(row, ''):>5} |{''.join(cell(g, row) for g in groups)}" for row in reversed(range(_HEIGHT))]
    mark = [f"{'':>9}{'':>{(marked - 1) // width}}^ step {marked}"] if marked else []
    legend = f"{'':>9}The error of the logits in steps 1 to {len(errors)}{'; x is NaN or Inf' * (None in errors)}"
    return [*(row.rstrip() for row in rows), *mark, legend]


def _quoted(text: str) -> str:
    return repr(text[:_MOST_TEXT]) + " ..." * (len(text) > _MOST_TEXT)
