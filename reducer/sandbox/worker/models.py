"""The program that runs models, through a runtime's driver. `Backend.driver` says what a driver defines."""

from __future__ import annotations

import contextlib
import importlib
import os
import runpy
import sys
import tempfile
from typing import Any, Mapping

from ...graph.containers import nest, owner
from . import known_good, modules, tensors
from .decoding import Loop
from .peak import peak_bytes
from .protocol import CANNOT_RUN, LOG_FILE, Channel, Config, Request, Result, TensorMessage
from .task import FarEnough, Task


class Program:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._shared = {"shared_folder": os.path.dirname(config["folder"])}
        self._driver = modules.load(config["driver"], task=Task(config["task"]))
        self._cannot_run = ""
        self._start_bytes = 0
        self._preloaded = set(sys.modules)

    def start(self) -> dict[str, str]:
        """No number from a runtime is trusted until a known-good model is right, so that no fault of ours is its."""
        task, before = Task({**self._config["task"], **self._shared}), peak_bytes()
        self._hook("start", task)
        self._cannot_run = self._hook("cannot_execute", task) or ""
        task = Task(self._config["task"], until="build" if self._cannot_run else "run")
        try:
            with contextlib.suppress(FarEnough):
                known_good.verify(self._run(self._known_good(), dict(known_good.FEEDS), task)["y"])
        except Exception as error:
            if not hasattr(self._driver, "cannot_execute") or task.current in ("parse", "build"):
                raise
            self._cannot_run = f"{type(error).__name__}: {error}{self._last_logged()}"
        self._start_bytes = peak_bytes() - before
        versions = self._versions(task)
        return {**versions, CANNOT_RUN: self._cannot_run} if self._cannot_run else versions

    def handle(self, request: Request, channel: Channel) -> Result:
        if "script" in request:
            channel.stage("run")
            return {"status": _run_script(request["script"], self._config["folder"])}
        builds_only = self._cannot_run and request["until"] == "run"
        settings = {**request["task"], **self._shared}
        task = Task(settings, channel, "build" if builds_only else request["until"])
        self._hook("check", task)
        inputs = decoded(request["feeds"], request.get("containers", []))
        task.earlier_feeds = (decoded(feeds, request.get("containers", [])) for feeds in request.get("earlier", ()))
        if request.get("measures_peak"):
            task.watch_peak(self._start_bytes)
        channel.stage("run")  # For a driver that marks no stages.
        try:
            if "decoding" in request:
                outputs = self._decode(request["model"], Loop(request["decoding"], inputs), inputs, task)
            else:
                outputs = self._run(request["model"], inputs, task)
        except FarEnough:
            return {**task.result, "not_run": self._cannot_run} if builds_only else task.result
        task.stage("worker")
        task.note_peak("run")
        return {**task.result, **tensors.store(outputs, task.declared, request["output"])}

    def _decode(self, model: str, loop: Loop, first: dict[str, Any], task: Task) -> Mapping[str, Any]:
        """A driver that cannot give the outputs of earlier runs loads the model anew for each step."""
        task.loop, task.earlier_feeds = loop, loop.inputs()
        try:
            self._run(model, first, task)
        except FarEnough:
            if not loop.is_done:
                raise
        task.loop, task.earlier_feeds = None, ()
        for inputs in loop.inputs():
            loop.take(self._run(model, inputs, task))
        if not loop.is_done:
            raise RuntimeError("the model does not give its logits and its cache")
        return loop.kept

    def _known_good(self) -> str:
        path = os.path.join(self._config["folder"], "known-good.onnx")
        with open(path, "wb") as file:
            file.write(known_good.MODEL)
        return path

    def _versions(self, task: Task) -> dict[str, str]:
        found = self._hook("versions", task) or {
            name: str(getattr(importlib.import_module(name), "__version__", "")) for name in self._config["modules"]
        }
        if self._config["task"].get("own_code"):  # It has no release that would show a change.
            found["source"] = modules.source_digest(sys.modules.keys() - self._preloaded)
        return found

    def _run(self, model: str, inputs: dict[str, Any], task: Task) -> Mapping[str, Any]:
        outputs = self._driver.run(model, inputs, task)
        if not isinstance(outputs, Mapping):
            task.stage("worker")
            raise RuntimeError(f"the driver's run must return arrays by name, and not a {type(outputs).__name__}")
        return outputs

    def _hook(self, name: str, task: Task) -> Any:
        return getattr(self._driver, name)(task) if hasattr(self._driver, name) else None

    def _last_logged(self) -> str:
        with open(os.path.join(self._config["folder"], LOG_FILE), encoding="utf-8", errors="replace") as file:
            return "".join(f" ({line[:400]})" for line in file.read().strip().splitlines()[-1:])


def decoded(feeds: Mapping[str, TensorMessage], containers: list[str]) -> dict[str, Any]:
    inputs = {name: tensors.decode(value) for name, value in feeds.items()}
    plain = {name: array for name, array in inputs.items() if owner(name, containers) not in containers}
    return {**plain, **{name: nest(name, inputs) for name in containers}}


def _run_script(path: str, scratch: str) -> int:
    """Its exit status. Its temporary files go to `scratch`, since it does not get to remove them."""
    argv, hook, temporary = sys.argv, sys.excepthook, tempfile.tempdir
    try:
        sys.argv, tempfile.tempdir = [path], scratch
        runpy.run_path(path, run_name="__main__")
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else 2
    finally:
        sys.stdout.flush()
        sys.argv, sys.excepthook, tempfile.tempdir = argv, hook, temporary
    return 0
