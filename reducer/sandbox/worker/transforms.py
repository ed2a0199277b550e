"""The program that puts models through a tool. `Backend.rewrites` says what its driver defines."""

from __future__ import annotations

import os
import sys
import traceback
from typing import Any

import onnx

from . import known_good, models
from .protocol import DATA_SUFFIX, Channel, Config, Request, Result
from .task import Task

_FRAMES = 12


class ToolError(Exception):
    """Its text begins with the type of what the tool raised."""


class Program(models.Program):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._own_modules = {__name__, self._driver.__name__}

    def start(self) -> dict[str, str]:
        task = Task(self._config["task"])
        self._hook("start", task)
        if self._config["modules"]:  # The user's own may be meant for one model.
            self._driver.transform(self._known_good(), dict(known_good.FEEDS), task)
        return self._versions(task)

    def handle(self, request: Request, channel: Channel) -> Result:
        if "script" in request:
            return super().handle(request, channel)
        task = Task(request["task"], channel)
        self._hook("check", task)
        if request.get("action") == "list passes":
            for names in self._hook("passes", task) or ():
                print("passes:", *names, flush=True)
            return {}
        inputs = models.decoded(request["feeds"], request.get("containers", []))
        task.earlier_feeds = (
            models.decoded(each, request.get("containers", [])) for each in request.get("earlier", ())
        )
        result = self._transform(request["model"], inputs, task)
        task.stage("worker")
        if not isinstance(result, onnx.ModelProto):
            raise TypeError(f"it must return a ModelProto, and returned {type(result).__name__}")
        if request["until"] == "transform":
            return {}
        if request.get("weights_beside"):
            data = os.path.basename(request["output"]) + DATA_SUFFIX
            onnx.save(result, request["output"], save_as_external_data=True, location=data, convert_attribute=True)
        else:
            onnx.save(result, request["output"])
        del result
        task.stage("validate")
        return {"objection": _new_objection(request["model"], request["output"])}

    def _transform(self, model: str, inputs: dict[str, Any], task: Task) -> Any:
        try:
            return self._driver.transform(model, inputs, task)
        except SystemExit as ending:
            os._exit(ending.code if isinstance(ending.code, int) else 1)
        except Exception as error:
            self._log_frames(error)
            raise ToolError(f"{type(error).__name__}: {error}") from None
        finally:
            sys.stdout.flush()

    def _log_frames(self, error: BaseException) -> None:
        """Those of the first cause, by module: a traceback would show the user's paths and source."""
        seen = [error]
        while seen[-1].__cause__ is not None and seen[-1].__cause__ not in seen:
            seen.append(seen[-1].__cause__)
        frames = [
            f"  in {frame.f_globals.get('__name__')}.{frame.f_code.co_name}, line {line}"
            for each in seen
            for frame, line in traceback.walk_tb(each.__traceback__)
            if frame.f_globals.get("__name__") not in self._own_modules
        ]
        print(*frames[-_FRAMES:], f"{type(seen[-1]).__name__}: {seen[-1]}", sep="\n")


def _new_objection(before: str, after: str) -> str:
    """What onnx's checker holds against the output, unless the input fails that check too."""
    if not _objection(after, True):
        return ""
    return next((_objection(after, full) for full in (True, False) if not _objection(before, full)), "")


def _objection(path: str, full: bool) -> str:
    try:
        onnx.checker.check_model(path, full_check=full)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""
