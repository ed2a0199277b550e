"""What the functions of the Python API return. A notebook shows each as its report."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reducer.bundle import generation as generations
from reducer.bundle.generation import Generation
from reducer.bundle.report import BlockerRecord, Cause, OutputRecord
from reducer.jobs.workaround.report import Step, WorkaroundReport

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from onnx import ModelProto

_MOST_OUTPUTS = 4


def _as_text(text: str) -> str:
    return f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>'


def _as_page(page: str) -> str:
    """In a frame, so that the page's styles stay out of the notebook."""
    style = "width: 100%; height: 40em; border: 0"
    return f'<div><iframe sandbox srcdoc="{html.escape(page)}" style="{style}"></iframe></div>'


@dataclass(frozen=True)
class Result:
    model: ModelProto = field(repr=False)
    inputs: dict[str, NDArray[Any]]
    report: dict[str, Any] = field(repr=False)  # The content of report.json.
    output: Path | None  # The bundle's folder, if one was asked for.
    original: ModelProto | None = field(default=None, repr=False)  # The other side, if `against` was a model.
    earlier: Sequence[dict[str, NDArray[Any]]] = ()  # The inputs of any runs that the loaded model must make first.
    _page: str = field(default="", repr=False, compare=False)

    def _repr_html_(self) -> str:
        return _as_page(self._page)


@dataclass(frozen=True)
class CheckResult:
    """The fields are those of `check --json`. A result is true if the model passes."""

    passed: bool
    message: str
    cause: Cause | None
    outputs: Sequence[OutputRecord]
    unchecked: Sequence[str]
    blockers: Sequence[BlockerRecord] = ()
    generation: Generation | None = None
    command: str = ""  # The one that reduces the model, if it fails and can be reduced.

    def assert_passes(self) -> None:
        """Raise `AssertionError` with the cause, the evidence and the command that reduces the model."""
        __tracebackhide__ = True  # For pytest.
        if not self.passed:
            raise AssertionError(str(self))

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [f"{'Passes' if self.passed else 'Fails'}: {self.message}"]
        if cause := self.cause:
            lines += [f"Cause: {cause['kind']}. {cause['summary']}", *(f"  {line}" for line in cause["evidence"])]
        lines += [f"Refused: {each['count']:,} {each['op']}" for each in self.blockers]
        for label, text in generations.lines(self.generation) if self.generation else ():
            lines.append(f"{label}: {text}" if label else text)
        for each in self.outputs[:_MOST_OUTPUTS] if self.passed else ():
            lines.append(f"  '{each['name']}' is off by {each['error']:.2g}, of {each['allowed']:.2g} allowed.")
        lines += [f"Not checked: {line}" for line in self.unchecked]
        return "\n".join([*lines, *([f"To reduce it: {self.command}"] if self.command else [])])

    def _repr_html_(self) -> str:
        return _as_text(str(self))


@dataclass(frozen=True)
class WorkaroundResult:
    found: bool
    model: ModelProto | None = field(
        repr=False
    )  # None if a setting is enough, if it is in parts, or if nothing was found.
    steps: Sequence[Step]  # What was changed in the model, or in its export.
    report: WorkaroundReport = field(repr=False)  # The content of workaround.json.
    output: Path | None
    transformed: ModelProto | None = field(default=None, repr=False)  # A tool's last resort, which is ready to run.
    _text: str = field(default="", repr=False, compare=False)
    _page: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return _as_text(self._text) + _as_page(self._page) * bool(self._page)
