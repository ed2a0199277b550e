"""The backends of `FILE.py` and `backend:module=NAME`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from reducer.base.failure import Stage
from reducer.graph.dtypes import is_beyond_numpy
from reducer.subjects import registry
from reducer.subjects.backend import Backend, Purpose, Setting, Workload, system_fields
from reducer.subjects.messages import MessageReader
from reducer.subjects.runtime import Runtime


class PythonMessages(MessageReader):
    refusals = r"NotImplemented|NOT_IMPLEMENTED|Unimplemented"


class OwnCode(Backend):
    product = "Your runtime"
    driver = "reducer.backends.own.driver"
    messages = PythonMessages()
    runs_own_code = True

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        in_worker, is_module = workload.purpose is not Purpose.SCRIPT, "module" in self.settings
        backends = registry.backends().values()  # The code may import any of them.
        rare = _rare_types({*workload.inputs.values(), *workload.outputs.values()})
        return {
            "own_code": True,
            "is_module": is_module,
            "device": runtime.options.get("device", "CPU"),
            "telemetry": [name for each in backends for name in each.telemetry],
            "quiet": {
                name: value for each in backends for name, value in each.environment.items() if "TELEMETRY" in name
            },
            "outputs": list(workload.outputs) or ["y"],  # That of the known-good model.
            "containers": [name for name, dtype in workload.outputs.items() if not dtype],
            "rare_inputs": {name: rare[dtype] for name, dtype in workload.inputs.items() if dtype in rare},
            "rare_types": {name: (dtype, workload.bits.get(dtype, 8)) for dtype, name in rare.items()},
            "stops_early": not is_module and workload.until is not Stage.RUN,
            "in_worker": in_worker,
            "runs": workload.runs,
            "in_order": workload.in_order,
        }

    def title(self, found: Mapping[str, str]) -> str:
        """What the code imports may be at fault, or only in use."""
        return f"{self.product} with {packages}" if (packages := self.summary(found)) else self.product

    def summary(self, found: Mapping[str, str]) -> str:
        return found.get("packages", "")

    def tracker_fields(self, found: Mapping[str, str], latest_tried: str) -> list[tuple[str, str]]:
        packages = [("Packages", summary)] if (summary := self.summary(found)) else []
        return [("Platform", found.get("system", "")), *system_fields(found), *packages]


class File(OwnCode):
    settings = MappingProxyType({"path": Setting(".+", "a Python file's path", "RUNTIME_FILE", required=True)})
    first_stage = Stage.RUN

    def loading_code(self, runtime: Runtime, profile: Mapping[str, Sequence[Sequence[int]]]) -> str:
        return f"""
            import runpy
            sys.path.append({os.path.dirname(path := os.path.abspath(runtime.settings["path"]))!r})
            run = runpy.run_path({path!r})["run"]
            return lambda feeds: list(map(run(path, feeds).get, outputs))
        """


class Module(OwnCode):
    runs_in_order = True
    settings = MappingProxyType(
        {
            "module": Setting(r"\w+(\.\w+)*", "a module's name", "BACKEND_MODULE", required=True, names_files=False),
            "device": Setting(r"[A-Za-z]+(:\d+)?", "a device, like CPU or CUDA:1"),
        }
    )

    @property
    def environment(self) -> Mapping[str, str]:  # type: ignore[override]
        """The module may lie in the current folder, and repro.py is verified in another."""
        return {"BACKEND_FOLDER": os.getcwd()}


def _rare_types(dtypes: set[int]) -> dict[int, str]:
    """What ml_dtypes calls those that numpy lacks."""
    if not (rare := sorted(filter(is_beyond_numpy, dtypes))):
        return {}
    from onnx import helper

    return {dtype: helper.tensor_dtype_to_np_dtype(dtype).name for dtype in rare}


FILE, MODULE = File(), Module()
