"""The backend of onnxruntime-web."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from reducer.backends.web.messages import WebMessages
from reducer.base.errors import ReducerError
from reducer.graph.dtypes import is_beyond_numpy
from reducer.subjects.backend import NO_BLAS_THREADS, Backend, Options, Purpose, Setting, Workload
from reducer.subjects.runtime import Runtime

if TYPE_CHECKING:
    from onnx import NodeProto

    from reducer.graph.case import Case
    from reducer.subjects.roles.filing import Shown

_FILES = {"default": "ort.min.mjs", "webgpu": "ort.webgpu.min.mjs"}
_IMPORTS = {"ort.min.mjs": "onnxruntime-web", "ort.webgpu.min.mjs": "onnxruntime-web/webgpu"}
_LEVELS = {"none": "disabled", "basic": "basic", "extended": "extended", "all": "all"}
_VERBOSE = 0


def source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


@functools.cache
def _served() -> dict[str, str]:
    return {"": source("page.html"), "worker.js": source("runner.js") + source("worker.js")}


@functools.cache
def _server_for_the_user(package: str | None) -> str:
    """Workers come and go, so the server that the user's tab talks to lives in this process."""
    from reducer.backends.web.driver import Server, runtime_folder

    def ask_to_open(why: str) -> None:
        print(f"{why} {server.address}", file=sys.stderr, flush=True)

    try:
        folder = runtime_folder(package or os.environ.get("ORT_WEB_PACKAGE"))
    except RuntimeError as error:
        raise ReducerError(f"ort-web cannot start: {error}") from None
    server = Server(folder, _served(), lambda: ask_to_open("The page has crashed or was closed. Open it again:"))
    ask_to_open("Open this address in a browser on this machine, and keep the tab open:")
    return server.address


def session_options(options: Options) -> dict[str, Any]:
    """As `InferenceSession.create` takes them."""
    provider: dict[str, Any] = {"name": options.get("ep", "webgpu")}
    provider |= {"preferredLayout": options["layout"]} if "layout" in options else {}
    provider |= {"forceCpuNodeNames": options["on-cpu"].split("\n")} if "on-cpu" in options else {}
    level = {"graphOptimizationLevel": _LEVELS[options["opt"]]} if "opt" in options else {}
    return {"executionProviders": [provider if len(provider) > 1 else provider["name"]], **level}


class Web(Backend):
    product = "ONNX Runtime Web"
    tracker = "https://github.com/microsoft/onnxruntime/issues"
    driver = "reducer.backends.web.driver"
    package = "onnxruntime-web"
    settings = MappingProxyType(
        {
            "ep": Setting("webgpu|wasm", "webgpu or wasm", at_start=True),
            "bundle": Setting("|".join(_FILES), "default or webgpu", at_start=True),
            "opt": Setting("|".join(_LEVELS), "none, basic, extended or all"),
            "layout": Setting("NCHW|NHWC", "NCHW or NHWC"),
            "on-cpu": Setting("(?s).+", "nodes' names, each on a line"),
            "package": Setting(".+", "the folder of npm's onnxruntime-web", "ORT_WEB_PACKAGE", names_files=False),
            "browser": Setting(".+", "the path of a Chromium, or open", "ORT_WEB_BROWSER", names_files=False),
        }
    )
    messages = WebMessages()
    environment = MappingProxyType(NO_BLAS_THREADS)
    runs_in_order = names_fallbacks = on_gpu = sums_narrowly = True

    def task(self, runtime: Runtime, workload: Workload) -> Mapping[str, Any]:
        options, in_worker = runtime.options, workload.purpose is not Purpose.SCRIPT
        lists_fallbacks = options.get("ep") != "wasm" and (in_worker or workload.lists_fallbacks)
        is_odd = workload.containers or any(map(is_beyond_numpy, workload.inputs.values()))
        return {
            "ep": options.get("ep", "webgpu"),
            "file": _FILES[options.get("bundle", "default")],
            "options": session_options(options) | ({"logSeverityLevel": _VERBOSE} if lists_fallbacks else {}),
            "files": _served(),
            "in_worker": in_worker,
            "lists_fallbacks": lists_fallbacks,
            "all_ops": sorted(workload.ops),
            "obstacle": "a browser loads no model over 2 GB in one piece" * workload.external_weights
            or "JavaScript has no array for one of the inputs" * is_odd,
            "runs": workload.runs,
            "in_order": workload.in_order,
        }

    def uses_shaders(self, options: Options) -> bool:
        return options.get("ep") != "wasm"

    def connection(self, runtime: Runtime) -> Mapping[str, str]:
        is_users = runtime.settings.get("browser") == "open"
        return {"ORT_WEB_SERVER": _server_for_the_user(runtime.settings.get("package"))} if is_users else {}

    def is_local(self, key: str, value: str) -> bool:
        return key == "on-cpu" or super().is_local(key, value)

    def variations(self, case: Case) -> Iterable[Options]:
        levels = [{"opt": level} for level in ("basic", "none")]
        if case.options.get("ep") == "wasm":
            return levels
        other = "default" if case.options.get("bundle") == "webgpu" else "webgpu"
        return [{"layout": "NCHW"}, *levels, {"bundle": other}, {"ep": "wasm"}]

    def leaving_out(self, case: Case, nodes: Sequence[NodeProto]) -> Options | None:
        """Only the bundle with the native provider can."""
        names = [node.name for node in nodes]
        is_able = all(names) and case.options.get("ep") != "wasm"
        return {**case.options, "bundle": "webgpu", "on-cpu": "\n".join(names)} if is_able else None

    def option_code(self, options: Options) -> list[str]:
        import json

        imported = _IMPORTS[_FILES[options.get("bundle", "default")]]
        return [
            f'import * as ort from "{imported}";',
            f"await ort.InferenceSession.create(model, {json.dumps(session_options(options))});",
        ]

    def releases(self) -> Sequence[str] | None:
        from reducer.backends.web import npm

        return npm.releases()

    def settings_for(self, release: str) -> Options | None:
        from reducer.backends.web import npm

        return {"package": str(npm.fetch(release))}

    def release(self, found: Mapping[str, str]) -> str:
        return found.get(self.package, "")

    def summary(self, found: Mapping[str, str]) -> str:
        return ", ".join(
            filter(None, [f"{self.package} {self.release(found)}", found.get("browser"), found.get("adapter")])
        )

    def title(self, found: Mapping[str, str]) -> str:
        return f"{self.product} ({'WebGPU' if found.get('provider') == 'webgpu' else 'wasm'})"

    def page(self, runtime: Runtime, found: Mapping[str, str], shown: Shown) -> str | None:
        from reducer.backends.web.repro_page import repro_page

        file = _FILES[runtime.options.get("bundle", "default")]
        return repro_page(shown, self.release(found), file, session_options(runtime.portable.options), source)

    def tracker_fields(self, found: Mapping[str, str], latest_tried: str) -> list[tuple[str, str]]:
        bundle = found.get("bundle", "")
        return [
            ("ONNX Runtime installation", "Released Package"),
            ("ONNX Runtime version", self.release(found)),
            ("Execution provider", found.get("provider", "")),
            ("Bundle", f"{bundle}, which is imported as {_IMPORTS.get(bundle)}"),
            ("Browser", found.get("browser", "")),
            *([("WebGPU adapter", found["adapter"])] if "adapter" in found else []),
            ("OS version", found.get("os", "")),
        ]


WEB = Web()
