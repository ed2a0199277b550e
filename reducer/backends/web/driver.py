"""Run a model on onnxruntime-web. A page in a browser does the work, and a local server passes the calls to it."""

from __future__ import annotations

import atexit
import contextlib
import http.client
import http.server
import itertools
import json
import os
import queue
import secrets
import select
import shutil
import socket
import sys
import tempfile
import threading
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import numpy as np

if TYPE_CHECKING:
    from ...sandbox.worker.task import Task

CRASHED = 70  # The exit status when the page is gone.
state: dict[str, Any] = {}


class Server(http.server.ThreadingHTTPServer):
    """It listens on loopback alone, and answers only below its random token, with these `files` and the runtime's."""

    daemon_threads = True

    def __init__(self, runtime: Path, files: dict[str, str], on_crash: Any = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.token, self.files, self.on_crash = secrets.token_urlsafe(24), files, on_crash
        self.runtime = {f"ort/{path.name}": path for path in runtime.iterdir() if path.suffix in (".mjs", ".wasm")}
        self.address = f"http://127.0.0.1:{self.server_address[1]}/{self.token}/"
        self.numbers = itertools.count(1)
        self.calls: dict[str, tuple[bytes, Any]] = {}
        self.page: Any = None  # The events for the page that is open.
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A page or a worker may be gone at any time."""


class Handler(http.server.BaseHTTPRequestHandler):
    server: Server
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, format: str, *args: Any) -> None:
        """The address holds the token."""

    def route(self) -> str | None:
        token, _, rest = self.path[1:].partition("/")
        if secrets.compare_digest(token.encode(), self.server.token.encode()):
            return rest
        self.send_error(403)
        return None

    def reply(self, content: bytes, kind: str = "application/octet-stream", cache: str = "no-store") -> None:
        self.send_response(200)
        headers = {"Content-Type": kind, "Content-Length": len(content), "Cache-Control": cache}
        for name, value in {**headers, "Referrer-Policy": "no-referrer"}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def is_gone(self) -> bool:
        with contextlib.suppress(OSError):
            return bool(select.select([self.connection], [], [], 0)[0]) and not self.connection.recv(1, socket.MSG_PEEK)
        return True

    def do_GET(self) -> None:
        server, path = self.server, self.route()
        kind = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}.get(
            Path(path or "").suffix
        )
        if path in server.files:
            self.reply(server.files[path].encode(), kind or "text/html")
        elif path in server.runtime and kind:
            self.reply(server.runtime[path].read_bytes(), kind, "max-age=86400")
        elif path in server.calls:
            self.reply(server.calls[path][0])
        elif path == "events":
            self.send_events()
        elif path is not None:
            self.send_error(404)

    def send_events(self) -> None:
        """For as long as the page lives. Its calls are then answered with nothing."""
        server, events = self.server, queue.SimpleQueue()  # type: Any, Any
        self.close_connection = True
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n:\n\n")
        server.page = events
        with contextlib.suppress(OSError):
            while server.page is events and not self.is_gone():
                with contextlib.suppress(queue.Empty):
                    self.wfile.write(b"data: %s\n\n" % json.dumps(events.get(timeout=0.1)).encode())
        if server.page is events:
            server.page = None
            if server.on_crash:
                server.on_crash()

    def do_POST(self) -> None:
        server, path = self.server, self.route()
        if path is None:
            return
        action, _, name = path.partition("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if action == "answer" and f"call/{name}" in server.calls:
            server.calls[f"call/{name}"][1].put(body)
            self.reply(b"")
        elif action == "ask":
            self.client = name
            self.reply(self.ask_page(body))
        else:
            self.send_error(404)

    def ask_page(self, body: bytes) -> bytes:
        server, number, page = self.server, next(self.server.numbers), None
        answers: Any = queue.SimpleQueue()
        server.calls[f"call/{number}"] = body, answers
        try:
            while not self.is_gone() and (page is None or server.page is page):
                if page is None and server.page:
                    page = server.page
                    page.put({"client": self.client, "number": number})
                with contextlib.suppress(queue.Empty):
                    return bytes(answers.get(timeout=0.05))
            return b""
        finally:
            del server.calls[f"call/{number}"]

    def finish(self) -> None:
        """A Python process keeps one connection, and its worker in the page ends with that."""
        if hasattr(self, "client") and self.server.page:
            self.server.page.put({"client": self.client})
        super().finish()


def runtime_folder(package: str | None) -> Path:
    """The `dist` folder of npm's package."""
    near = (folder / "node_modules" / "onnxruntime-web" for folder in (Path.cwd(), *Path.cwd().parents))
    for folder in [Path(package).expanduser()] if package else near:
        for inner in (folder / "dist", folder, folder / "node_modules" / "onnxruntime-web" / "dist"):
            if (inner / "ort.min.mjs").is_file():
                return inner
    where = f"{package} holds no onnxruntime-web" if package else "there is no node_modules/onnxruntime-web here"
    raise RuntimeError(f"{where}, of release 1.19 or later. Install it with: npm install onnxruntime-web")


def open_headless(address: str, program: str | None, software: bool, profiles: str | None) -> Any:
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        raise RuntimeError("it needs Playwright, or browser=open. Install that with: pip install playwright") from None
    state["playwright"] = playwright = state.get("playwright") or sync_playwright().start()
    usual = [playwright.chromium.executable_path, "chromium", "chromium-browser", "google-chrome", "microsoft-edge"]
    usual += [os.path.expandvars(r"%ProgramFiles(x86)%\Microsoft\Edge\Application\msedge.exe")]
    usual += ["/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"]
    found = next(filter(None, map(shutil.which, [os.path.expanduser(program)] if program else usual)), None)
    if not found:
        problem = f"browser={program} is not a program" if program else "there is no Chromium"
        raise RuntimeError(f"{problem}. Install one with: python -m playwright install chromium")
    flags = ["--enable-unsafe-webgpu", *["--use-webgpu-adapter=swiftshader"] * software]
    profile = tempfile.mkdtemp(prefix="browser-", dir=profiles)
    browser = playwright.chromium.launch_persistent_context(
        profile, executable_path=found, args=flags, artifacts_dir=profile
    )
    atexit.register(shutil.rmtree, profile, ignore_errors=True)
    atexit.register(browser.close)
    browser.pages[0].goto(address)
    return browser


def start(task: Task) -> None:
    state["address"] = os.environ.get("ORT_WEB_SERVER")
    if not state["address"]:
        server = Server(runtime_folder(os.environ.get("ORT_WEB_PACKAGE")), task.files)
        state["address"], program = server.address, os.environ.get("ORT_WEB_BROWSER")
        if program == "open":
            print("Open this in your browser:", server.address, flush=True)
        else:
            browser = open_headless(server.address, program, False, task.shared_folder if task.in_worker else None)
            if task.ep == "webgpu" and not browser.pages[0].evaluate("navigator.gpu?.requestAdapter().then(Boolean)"):
                atexit.unregister(browser.close)
                browser.close()  # There is no GPU, so it emulates one.
                open_headless(server.address, program, True, task.shared_folder if task.in_worker else None)
    state["found"] = ask({"action": "describe", "file": task.file}, {})[0]["found"]
    if task.ep == "webgpu" and not state["found"]["adapter"]:
        raise RuntimeError(f"{state['found']['browser']} offers no WebGPU adapter; use another browser, or ep=wasm")


def versions(task: Task) -> dict[str, str]:
    found = state["found"]
    adapter = f"{found['adapter']}, {'with' if found['fp16'] else 'without'} shader-f16"
    named = {"onnxruntime-web": found["release"], "browser": found["browser"], "provider": task.ep, "bundle": task.file}
    return {**named, "adapter": adapter} if task.ep == "webgpu" else named


def ask(call: dict[str, Any], arrays: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The page's answer, and its arrays. After an error the runtime may be in any state, so it is started anew."""
    tensors, parts = {}, []
    for name, array in arrays.items():
        if array.dtype.kind in "OUS":
            tensors[name] = {"type": "string", "shape": array.shape, "strings": array.astype(str).ravel().tolist()}
        else:
            tensors[name] = {"type": array.dtype.name, "shape": array.shape, "length": array.nbytes}
            parts.append(array.tobytes())
    head, address = json.dumps({**call, "tensors": list(tensors.items())}).encode(), urlsplit(state["address"])
    if "connection" not in state:
        state["connection"], state["client"] = http.client.HTTPConnection(address.netloc), uuid.uuid4().hex
    body = b"".join([len(head).to_bytes(4, "little"), head, *parts])
    state["connection"].request("POST", f"{address.path}ask/{state['client']}", body)
    data = state["connection"].getresponse().read()
    if not data:
        print("fatal: the page has crashed", file=sys.stderr, flush=True)
        os._exit(CRASHED)
    at = 4 + int.from_bytes(data[:4], "little")
    answer, outputs = json.loads(data[4:at]), {}
    for line in (line for line in answer["log"] if "[V:onnxruntime" not in line and "[I:onnxruntime" not in line):
        print(line, file=sys.stderr, flush=True)
    if "error" in answer:
        state.pop("connection").close()
        # Where the runtime throws a mere number, its words are in the log.
        said = [line for line in answer["log"] if "[E:onnxruntime" in line or "ERROR" in line][-1:]
        text = said[0] if said and answer["error"].isdigit() else answer["error"]
        raise RuntimeError(f"The WebAssembly module has crashed: {text}" if answer["type"] == "RuntimeError" else text)
    for name, tensor in answer.get("tensors", ()):
        if "strings" in tensor:
            outputs[name] = np.array(tensor["strings"], object).reshape(tensor["shape"])
        else:
            outputs[name] = np.frombuffer(data[at : at + tensor["length"]], tensor["type"]).reshape(tensor["shape"])
            at += tensor["length"]
    return answer, outputs


def nodes_on_cpu(log: list[str]) -> list[str]:
    """From the placements that a verbose session logs."""
    found, is_on_cpu = [], False
    for text in (line.partition("VerifyEachNodeIsAssignedToAnEp]")[2].replace("\x1b[m", "").strip() for line in log):
        if "placed on [" in text:
            is_on_cpu = "[CPUExecutionProvider]" in text
            found += ["* every node"] * (is_on_cpu and text.startswith("All"))
        elif is_on_cpu and text.endswith(")"):
            found.append(" ".join(text[:-1].split(" (", 1)).strip())
    return found


def run(model: str, inputs: dict[str, Any], task: Task) -> dict[str, Any]:
    if task.in_worker and task.obstacle:
        raise ValueError(task.obstacle)
    task.stage("build")
    answer, _ = ask(
        {"action": "load", "file": task.file, "options": task.options}, {"model": np.fromfile(model, np.uint8)}
    )
    if task.lists_fallbacks:
        task.left_to_cpu(task.all_ops if "* every node" in nodes_on_cpu(answer["log"]) else nodes_on_cpu(answer["log"]))
    if task.in_order:
        for earlier in task.earlier_inputs():
            outputs = ask({"action": "run"}, earlier)[1]
            task.earlier_outputs(outputs)
    for _ in range(task.runs):
        task.stage("run")
        outputs = ask({"action": "run"}, inputs)[1]
    return outputs
