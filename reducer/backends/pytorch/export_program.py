"""The worker's program. It answers the questions in `sandbox/worker/exports.py`."""

from __future__ import annotations

import contextlib
import platform
from importlib import metadata
from typing import Any, Mapping, Tuple

import torch

from ...sandbox.worker.exports import Answer, Question
from ...sandbox.worker.protocol import Channel, Config, Request, Result
from . import arrays, exporting, source
from .modes import OtherRounding, StableOrder
from .places import Places
from .programs import Runnable
from .script import Script, Waiting

Values = Mapping[str, Any]
Answered = Tuple[Answer, Values]
_MODES: dict[str, Any] = {"usual": contextlib.nullcontext, "stable order": StableOrder, "other rounding": OtherRounding}


class Program:
    def __init__(self, config: Config) -> None:
        self._script: Script | None = None

    def start(self) -> dict[str, str]:
        found = {"torch": str(torch.__version__), "system": platform.platform()}
        for package in ("onnxscript", "onnx"):
            with contextlib.suppress(metadata.PackageNotFoundError):
                found[package] = metadata.version(package)
        return found

    def handle(self, request: Request, channel: Channel) -> Result:
        question, feeds = request["question"], arrays.received(request["feeds"])
        action = question["action"].replace(" ", "_")
        if not hasattr(_OfProgram, action):  # A program needs no script, so after a crash that is not run for it.
            channel.stage("parse")
            self._script = self._script or Script(question)
            self._script.advance(question["number"])
            channel.stage("worker")
        script = self._script

        def work() -> Result:
            if "export" in action:
                channel.stage("transform")
            if script and not script.waiting and not hasattr(_OfProgram, action):
                return {"answer": Answer(raised=script.ending) if script.ending else Answer()}
            subject = script and script.waiting and _OfScript(script.waiting, question, feeds)
            answer, values = getattr(_OfProgram(question, feeds) if hasattr(_OfProgram, action) else subject, action)()
            return {**arrays.sent(values, request["output"]), "answer": answer}

        return script.do(work) if script else work()


class _OfScript:
    """The feeds are named by their positions among the example's values."""

    def __init__(self, waiting: Waiting, question: Question, feeds: Values) -> None:
        self._waiting, self._eager, self._question, self._feeds = waiting, waiting.eager, question, feeds

    def advance(self) -> Answered:
        return Answer(export=self._waiting.describe()), _numbered(self._eager.example.values)

    def export(self) -> Answered:
        path = self._question.get("path", self._waiting.path)
        raised, warned = self._waiting.export(path, self._question.get("changes", {}))
        return Answer(raised=raised) if raised else Answer(warned=warned, text=path), {}

    def run(self) -> Answered:
        def outputs() -> Answered:
            frozen = self._question.get("frozen")
            with _MODES[self._question.get("mode", "usual")]():
                found = self._eager.frozen(self._feeds, frozen) if frozen else self._eager.run(self._feeds)
            return Answer(numbers=[at for at, x in enumerate(found) if not torch.is_tensor(x)]), _numbered(found)

        return self._guarded(outputs)

    def state(self) -> Answered:
        return self._guarded(lambda: (Answer(findings=self._eager.unsteady(self._feeds)), {}))

    def escapes(self) -> Answered:
        return self._guarded(lambda: (Answer(findings=self._eager.escapes(self._feeds)), {}))

    def difference(self) -> Answered:
        return self._guarded(lambda: (Answer(findings=self._eager.other_path(self._feeds)), {}))

    def record(self) -> Answered:
        def recorded() -> Answered:
            recorder, program = self._eager.record(self._feeds, self._question["tracks_sizes"])
            return Answer(program=program, places=recorder.places), recorder.constants

        return self._guarded(recorded)

    def alternatives(self) -> Answered:
        program = self._question.get("program")
        operators = Runnable(program, self._feeds).operators() if program else []
        found = exporting.alternatives(self._waiting.arguments, self._waiting.describe()["leaves"], operators)
        return Answer(alternatives=found), {}

    def _guarded(self, work: Any) -> Answered:
        """The user's module may raise anything."""
        try:
            found: Answered = work()
        except Exception as error:
            return Answer(raised=exporting.raised(error, self._eager.places)), {}
        return found


class _OfProgram:
    def __init__(self, question: Question, feeds: Values) -> None:
        if not question["trusted"]:
            source.require_tensor_functions(question["program"])
        self._question, self._runnable = question, Runnable(question["program"], feeds)

    def evaluate(self) -> Answered:
        values, shapes, error = self._runnable.evaluate(set(self._question["wanted"]), "mode" in self._question)
        answer = Answer(shapes=shapes, raised=exporting.raised(error, Places(None))) if error else Answer(shapes=shapes)
        return answer, values

    def export_program(self) -> Answered:
        try:
            self._runnable.export(self._question["path"], self._question["options"])
        except Exception as error:
            return Answer(raised=exporting.raised(error, Places(None))), {}
        return Answer(text=self._question["path"]), {}

    def owner(self) -> Answered:
        is_right = self._runnable.is_captured_right(self._question["path"], self._question["options"])
        return Answer(owner="onnxscript" if is_right else "torch"), {}

    def script(self) -> Answered:
        return Answer(text=self._runnable.script(self._question["options"], self._question["tolerance"])), {}


def _numbered(values: Any) -> Values:
    return {str(at): value for at, value in enumerate(values)}
