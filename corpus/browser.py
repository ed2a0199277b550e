"""Run a model, or open a page, in a headless Chromium. It shares no code with the reducer.

Every request of the page is answered from npm's package on disk, so nothing is fetched.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

# `make test` unpacks the pinned release into its environment.
PACKAGE = Path(os.environ.get("ORT_WEB_PACKAGE") or Path(sys.prefix, "node_modules", "onnxruntime-web"))
CHROMIUM = shutil.which("chromium")
_HOME = "https://corpus.invalid/"
_FLAGS = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
_RUN = """async ({file, model, options, inputs}) => {
  const ort = await import(`/dist/${file}`), feeds = {};
  const arrays = {float32: Float32Array, float64: Float64Array, float16: Uint16Array, bool: Uint8Array,
    int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
    uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array};
  for (const [name, [type, shape, bytes]] of Object.entries(inputs))
    feeds[name] = new ort.Tensor(type, new arrays[type](new Uint8Array(bytes).buffer), shape);
  const content = new Uint8Array(model.match(/../g).map(pair => parseInt(pair, 16)));
  const session = await ort.InferenceSession.create(content, options);
  const outputs = await session.run(feeds).finally(() => session.release());
  return session.outputNames.map(name => outputs[name]).map(
    ({type, dims, data}) => [type, dims, [...new Uint8Array(data.buffer, data.byteOffset, data.byteLength)]]);
}"""


@contextlib.contextmanager
def tab() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    def answer(route: Any) -> None:
        _, is_file, name = route.request.url.partition("/dist/")
        kind = "application/wasm" if name.endswith(".wasm") else "text/javascript" if is_file else "text/html"
        body = (PACKAGE / "dist" / name).read_bytes() if is_file else b""
        route.fulfill(body=body, content_type=kind, headers={"Access-Control-Allow-Origin": "*"})

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS) as browser:
        page = browser.new_page()
        page.route(re.compile("^https?://"), answer)
        yield page


def run(page: Any, model: bytes, inputs: Mapping[str, Any], ep: str = "webgpu", file: str = "ort.min.mjs") -> list[Any]:
    """The outputs in their order. An error of the runtime's is raised."""
    if page.url != _HOME:
        page.goto(_HOME)
    fed = {name: [x.dtype.name, list(x.shape), list(x.tobytes())] for name, x in inputs.items()}
    call = {"file": file, "model": model.hex(), "options": {"executionProviders": [ep]}, "inputs": fed}
    return [np.frombuffer(bytes(data), kind).reshape(shape) for kind, shape, data in page.evaluate(_RUN, call)]


def verdict_of(path: Path) -> str:
    """The title of a repro.html, once it has run."""
    with tab() as page:
        page.goto(path.resolve().as_uri())
        page.wait_for_function("document.title != 'Running'", timeout=120_000)
        return str(page.title())
