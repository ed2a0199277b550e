"""Run the user's script in a thread, which waits inside each call of torch.onnx.export and does our work there.

A library may patch the module only for the time of that call, and torch keeps its modes for each thread.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import pickle
import queue
import runpy
import shutil
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import torch

from ...sandbox.worker.exports import Export, Question, Raised
from . import exporting, places
from .eager import Eager
from .example import Example
from .files import Diversion

_Made = TypeVar("_Made")
_STACK_BYTES = 256 << 20


class Waiting:
    """One call of torch.onnx.export. `source` has the eager module, where the script has captured it beforehand."""

    def __init__(self, arguments: dict[str, Any], source: dict[str, Any], path: str) -> None:
        self.arguments, self.path, self._source = arguments, path, {**arguments, **source}
        self.outcome: Future[Any] = Future()  # What the script gets.
        self._place = places.describe(*(places.first_of_user(places.stack()) or ("<python>", 0)))
        model, is_traced = self._source["model"], not exporting.uses_dynamo(arguments)
        example = Example(model, self._source.get("args", ()), self._source.get("kwargs"), is_traced)
        trains = isinstance(model, torch.nn.Module) and any(module.training for module in model.modules())
        mode = arguments.get("training") or torch.onnx.TrainingMode.EVAL
        self._in_eval = trains and is_traced and mode == torch.onnx.TrainingMode.EVAL
        self.eager = Eager(model, example, self._in_eval)

    def describe(self) -> Export:
        target = self.arguments.get("f")
        return Export(
            name=os.path.basename(target)
            if isinstance(target, (str, os.PathLike))
            else type(self.eager.model).__name__,
            place=self._place,
            options=exporting.shared_options(self.arguments),
            leaves=self.eager.example.leaves(self._source),
            switched_to_eval=self._in_eval,
        )

    def export(self, path: str, changes: dict[str, Any]) -> tuple[Raised | None, bool]:
        """With no changes it is the script's own export. Also says whether the tracer warned."""
        if not changes and self.outcome.done() and (earlier := self.outcome.exception()):
            return {**exporting.raised(earlier, self.eager.places), "phase": "capture"}, False
        self.eager.state.restore()
        for held, value in self.eager.example.held:
            if not torch.equal(held, value):  # An earlier export has changed its example in place.
                held.data = value.clone()
        outcome: Future[Any] = Future() if changes or self.outcome.done() else self.outcome
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                outcome.set_result(exporting.export({**(self._source if changes else self.arguments), **changes}, path))
            except Exception as error:
                outcome.set_exception(error)
                return exporting.raised(error, self.eager.places), False
        return None, any(issubclass(each.category, torch.jit.TracerWarning) for each in caught)

    def finish(self) -> Any:
        if not self.outcome.done():
            self.export(self.path, {})
        self.eager.state.restore()
        result = self.outcome.result()
        if hasattr(self.arguments.get("f"), "write"):
            with open(self.path, "rb") as file:
                shutil.copyfileobj(file, self.arguments["f"])
        return result


class Script:
    def __init__(self, question: Question) -> None:
        self.number = -1
        self.waiting: Waiting | None = None
        self.ending: Raised | None = None
        self._question, self._files = question, Diversion(question["folder"])
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._stopped = threading.Semaphore(0)
        self._captured: dict[int, tuple[Any, dict[str, Any]]] = {}  # By the id of what the script has captured itself.
        self._make_module = torch.nn.Module.__init__
        threading.stack_size(_STACK_BYTES)
        threading.Thread(target=self._run, daemon=True).start()
        self._stopped.acquire()

    def advance(self, number: int) -> None:
        """To that export, or to the script's end."""
        while self.waiting and self.number < number:
            self._work.put(None)
            self._stopped.acquire()

    def do(self, work: Callable[[], _Made]) -> _Made:
        if not self.waiting:
            return work()
        done: Future[_Made] = Future()
        self._work.put((work, done))
        return done.result()

    def _run(self) -> None:
        try:
            self._files.install()
            self._watch()
            if "pickled" in self._question:
                with open(self._question["pickled"], "rb") as file:
                    sys.path += pickle.load(file)
                    torch.onnx.export(**pickle.load(file))
            else:
                sys.argv, sys.dont_write_bytecode = list(self._question["script"]), True
                sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
                runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                where = places.first_of_user(places.frames_of(error))
                self.ending = exporting.raised(error, places.Places(None))
                self.ending["place"] = places.describe(*where) if where else ""
        self.waiting = None
        self._stopped.release()

    def _watch(self) -> None:
        def making(module: Any, *args: Any, **kwargs: Any) -> None:
            self._make_module(module, *args, **kwargs)
            with contextlib.suppress(TypeError):  # A module that defines __eq__ may have no hash.
                places.made_at.update({module: where} if (where := places.first_of_user(places.stack())) else {})

        torch.nn.Module.__init__ = making
        torch.onnx.export = self._wrapping(exporting.real_export, self._exported)
        exports = importlib.import_module("torch.export")
        self._remember(
            exports, "export", {"mod": "model", **{key: key for key in ("args", "kwargs", "dynamic_shapes")}}
        )
        self._remember(torch.jit, "trace", {"func": "model"})

    def _wrapping(self, function: Any, instead: Callable[[dict[str, Any]], Any]) -> Any:
        """While an export waits, the function is our own work's, and is left alone."""
        signature = inspect.signature(function)

        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if self.waiting:
                return function(*args, **kwargs)
            arguments = dict(signature.bind(*args, **kwargs).arguments)
            rest = [name for name, each in signature.parameters.items() if each.kind is each.VAR_KEYWORD]
            return instead(
                {**{k: v for k, v in arguments.items() if k not in rest}, **arguments.get("".join(rest), {})}
            )

        return functools.wraps(function)(wrapped)

    def _remember(self, home: Any, name: str, keys: dict[str, str]) -> None:
        function = getattr(home, name)

        def capture(arguments: dict[str, Any]) -> Any:
            source = {ours: arguments[key] for key, ours in keys.items() if key in arguments}
            try:
                made = function(**arguments)
            except Exception as error:
                if "args" not in source:
                    raise
                return self._exported({**source, "dynamo": True}, error)  # The capture is an export's first step.
            self._captured[id(made)] = made, source
            return made

        setattr(home, name, self._wrapping(function, capture))

    def _exported(self, arguments: dict[str, Any], error: Exception | None = None) -> Any:
        target, model = arguments.get("f"), arguments["model"]
        is_path = isinstance(target, (str, os.PathLike))
        path = self._files.claim(target if is_path else f"unnamed-{self.number + 1}.onnx")
        source = self._captured.get(id(model), (None, {}))[1]
        if isinstance(model, torch.export.ExportedProgram) and not source:
            source = dict(zip(("model", "args", "kwargs"), (model.module(), *model.example_inputs)))
        self.waiting, self.number = Waiting(arguments, source, path), self.number + 1
        if error:
            self.waiting.outcome.set_exception(error)
        watching, torch.nn.Module.__init__ = torch.nn.Module.__init__, self._make_module
        self._stopped.release()
        try:
            for work, done in iter(self._work.get, None):
                try:
                    done.set_result(work())
                except BaseException as error:
                    done.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))
            return self.waiting.finish()
        finally:
            self.waiting, torch.nn.Module.__init__ = None, watching
