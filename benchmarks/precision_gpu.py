"""`workaround` for precision on a GPU, with checks that do not use it. It needs no network.

    python -m benchmarks.precision_gpu cuda FOLDER   an fp16 UNet that overflows, on ONNX Runtime's CUDA provider
    python -m benchmarks.precision_gpu trt FOLDER    a model that --fp16 breaks, beside `polygraphy debug precision`

The exit status is 0 if the model was broken and is mended.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.reference
import onnxruntime as ort
from numpy.typing import NDArray

from benchmarks.zoo import halve, sort_nodes
from corpus import hosts
from corpus.builder import Builder

BAR = 0.999
_BLOCKS, _BROKEN_BLOCK, _GAIN = 6, 4, 1e5
_POLYGRAPHY = "import sys; from polygraphy.tools._main import main; sys.exit(main())"


def cosine(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    a, b = (side.astype(np.float64).ravel() for side in (actual, expected))
    with np.errstate(all="ignore"):
        return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def on_ort(model: Path, feed: hosts.Arrays, provider: str = "CPUExecutionProvider") -> Any:
    session = ort.InferenceSession(model, providers=[provider])
    assert session.get_providers()[0] == provider, f"{provider} is not available"
    return session.run(None, feed)[0]


class Command:
    """Runs in the background, and is ended with its children when its time is up."""

    def __init__(self, log: Path, seconds: float, *words: object, cwd: Path | None = None) -> None:
        self.log, self.seconds, started = log, 0.0, time.monotonic()
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, *map(str, words)], stdout=file, stderr=file, cwd=cwd, start_new_session=True
            )

        def watch() -> None:
            try:
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                print(f"{log.stem}: NO ANSWER in {seconds:.0f} s", flush=True)
                os.killpg(process.pid, signal.SIGKILL)
            self.seconds = time.monotonic() - started

        self._watcher = threading.Thread(target=watch)
        self._watcher.start()

    def output(self) -> str:
        self._watcher.join()
        return self.log.read_text(errors="replace")


def start_ours(folder: Path, model: str, runtime: str, seconds: float) -> Command:
    shutil.rmtree(folder / "out", ignore_errors=True)
    words = [folder / model, "--inputs", folder / "inputs.npz", "--runtime", runtime, "-o", folder / "out"]
    return Command(folder / "ours.log", seconds, "-m", "reducer", "workaround", *words)


def result_of(ours: Command, folder: Path) -> Any:
    print(f"{ours.output()}\nonnx-reduce workaround: {ours.seconds:.1f} s", flush=True)
    path = folder / "out/workaround.json"
    if "precision" not in (found := json.loads(path.read_text()) if path.exists() else {}):
        sys.exit("NOT MENDED: no nodes to keep precise were found")
    return found


def overflowing_unet() -> hosts.Host:
    """Early on, a root mean square gives zeros. Near the end, a share of the energy gives NaN."""
    host = hosts.unet(17, channels=32, side=32, blocks=1)
    graph, b = host.model.graph, Builder(host.model.graph, "norm")
    for site, share in ((host.sites[0], False), (host.sites[-1], True)):
        [writer] = [node for node in graph.node if site.name in node.output]
        writer.output[0] = f"{site.name}_before"
        large = b.op("Mul", writer.output[0], b.constant(400))
        squares = b.op("Mul", large, large)
        mean = b.op("ReduceMean", squares, axes=[1])
        b.op("Div", *((squares, mean) if share else (large, b.op("Sqrt", mean))))
        b.nodes[-1].output[0] = site.name
    graph.node.extend(b.nodes)
    sort_nodes(graph)
    return host


def cuda(folder: Path, runtime: str) -> bool:
    host = overflowing_unet()
    onnx.save(host.model, folder / "fp32.onnx")
    np.savez(folder / "inputs.npz", input=host.inputs["input"])
    halve(folder)
    ours = start_ours(folder, "fp16.onnx", runtime, 50)

    def score(model: Path, feed: hosts.Arrays) -> float:
        if runtime == "reference":
            actual: Any = onnx.reference.ReferenceEvaluator(str(model)).run(None, feed)
            return cosine(actual[0], on_ort(folder / "fp32.onnx", feed))
        return cosine(on_ort(model, feed, "CUDAExecutionProvider"), on_ort(folder / "fp32.onnx", feed))

    if runtime != "reference":
        ort.preload_dlls()
    before = score(folder / "fp16.onnx", host.inputs)
    print(f"fp16 on {runtime}: cosine {before:.6f}{', so fp16 DID NOT BREAK IT' * (before >= BAR)}", flush=True)
    found = result_of(ours, folder)["precision"]
    unseen = {"input": np.random.default_rng(1).standard_normal(host.inputs["input"].shape, np.float32)}
    after = [score(folder / "out/workaround.onnx", feed) for feed in (host.inputs, unseen)]
    print(f"{found['kept']} of {found['of']} nodes in fp32: cosine {after[0]:.6f}, and {after[1]:.6f} on a new input")
    return not before >= BAR and all(each >= BAR for each in after)


def residual_network(side: int) -> tuple[onnx.ModelProto, hosts.Arrays]:
    """Equal convolutions, large enough for fp16 to be the faster. Inside one late block, values reach 10^5."""
    shape = (4, 64, side, side)
    graph = onnx.helper.make_graph([], "residual", [onnx.helper.make_tensor_value_info("input", 1, shape)], [])
    b, x = Builder(graph, "net"), "input"

    def conv(source: str, gain: float) -> str:
        weight = b.rng.standard_normal((64, 64, 3, 3)) * gain / 24
        return b.op("Conv", source, b.constant(weight), pads=[1] * 4)

    for block in range(_BLOCKS):
        gain = _GAIN if block == _BROKEN_BLOCK else 1.0
        x = b.op("Add", x, conv(b.op("Relu", conv(x, gain)), 0.5 / gain))
    graph.node.extend(b.nodes)
    graph.output.append(onnx.helper.make_tensor_value_info(x, 1, shape))
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    return model, {"input": b.rng.standard_normal(shape, np.float32)}


class Engines:
    """Builds and runs with TensorRT's own API."""

    def __init__(self, model: Path, feed: hosts.Arrays, fp16: bool = True) -> None:
        self.trt = import_module("tensorrt")
        self.cache = model.with_name("timing.cache")
        self._logger = self.trt.Logger(self.trt.Logger.ERROR)
        self._builder, self._runtime = self.trt.Builder(self._logger), self.trt.Runtime(self._logger)
        self._model, self._feed, self._fp16, self._turn = model, feed, fp16, threading.Lock()
        self.cache.write_bytes(b"")

    def network(self) -> Any:
        network = self._builder.create_network(1 << int(self.trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
        self._parser = self.trt.OnnxParser(network, self._logger)  # It owns the weights.
        assert self._parser.parse_from_file(str(self._model))
        return network

    def build(self, code: list[str]) -> Any:
        """`code` is what `workaround` prints for the user's own program."""
        network, config = self.network(), self._builder.create_builder_config()
        if self._fp16:
            config.set_flag(self.trt.BuilderFlag.FP16)
        if dynamic := [each.name for each in map(network.get_input, range(network.num_inputs)) if -1 in each.shape]:
            profile = self._builder.create_optimization_profile()
            for name in dynamic:
                profile.set_shape(name, *[self._feed[name].shape] * 3)
            config.add_optimization_profile(profile)
        exec("\n".join(code), {"trt": self.trt, "network": network, "config": config})
        config.set_timing_cache(cache := config.create_timing_cache(self.cache.read_bytes()), False)
        plan = self._builder.build_serialized_network(network, config)
        if not code:
            self.cache.write_bytes(bytes(cache.serialize()))
        return plan

    def outputs(self, plan: Any) -> hosts.Arrays:
        runners = import_module("polygraphy.backend.trt")
        with self._turn, runners.TrtRunner(engine := self._runtime.deserialize_cuda_engine(plan)) as runner:
            feed = {name: x.astype(self.trt.nptype(engine.get_tensor_dtype(name))) for name, x in self._feed.items()}
            return {name: np.array(y) for name, y in runner.infer(feed, check_inputs=False).items()}

    def score(self, plan: Any) -> float:
        [actual] = self.outputs(plan).values()
        return cosine(actual, on_ort(self._model, self._feed))

    def markable(self) -> list[bool]:
        """For each layer, whether Polygraphy would set its precision."""
        return [layer.type != self.trt.LayerType.CONSTANT for layer in self.network()]


def start_polygraphy(folder: Path, direction: str, engines: Engines, seconds: float) -> Command:
    """Its check asks this process through a pipe, since a new one would take longer to start than a build."""
    shutil.rmtree(home := folder / direction, ignore_errors=True)
    home.mkdir()
    for name in ("ask", "answer"):
        os.mkfifo(home / name)

    def serve() -> None:
        while (home / "ask").read_text():
            score = engines.score((home / "polygraphy_debug.engine").read_bytes())
            print(f"polygraphy, {direction}: an engine has cosine {score:.6f}", flush=True)
            (home / "answer").write_text("0" if score >= BAR else "1")

    threading.Thread(target=serve, daemon=True).start()
    shutil.copy(engines.cache, home / "timing.cache")
    words = ["debug", "precision", folder / "fp32.onnx", "--fp16", "--tf32", "--direction", direction]
    words += ["--load-timing-cache", "timing.cache", "--save-timing-cache", "timing.cache"]
    check = ["--check", "sh", "-c", 'echo go > ask; exit "$(cat answer)"']
    return Command(folder / f"polygraphy-{direction}.log", seconds, "-c", _POLYGRAPHY, *words, *check, cwd=home)


def trt(folder: Path, runtime: str, side: int) -> bool:
    started, (model, feed) = time.monotonic(), residual_network(side)
    onnx.save(model, folder / "fp32.onnx")
    np.savez(folder / "inputs.npz", input=feed["input"])
    ours = start_ours(folder, "fp32.onnx", runtime, 150)
    engines = Engines(folder / "fp32.onnx", feed)
    before = engines.score(engines.build([]))
    print(f"TensorRT {engines.trt.__version__}, --fp16: cosine {before:.6f}", flush=True)
    if before >= BAR:
        print(f"--fp16 DID NOT BREAK THE MODEL, so nothing is compared\n{ours.output()}")
        return False
    left = 170 - (time.monotonic() - started)
    theirs = {direction: start_polygraphy(folder, direction, engines, left) for direction in ("forward", "reverse")}
    setting = result_of(ours, folder)["setting"]
    after, markable = engines.score(engines.build(setting["code"])), engines.markable()
    kept = setting["options"]["layers"].count(":fp32")
    print(f"ours: {kept} of {sum(markable)} layers in fp32; built anew from its code, cosine {after:.6f}", flush=True)
    for direction, command in theirs.items():
        text = command.output()
        if found := re.search(r"try running the (first|last) (\d+) layer", text):
            count = sum((markable if found[1] == "first" else markable[::-1])[: int(found[2])])
            builds = len(re.findall(r"Selecting (?:first|last)", text))
            print(f"polygraphy, {direction}: {count} layers in fp32, after {builds} builds and {command.seconds:.0f} s")
        else:
            print(f"polygraphy, {direction}: NO RESULT\n{text[-1500:]}")
    return after >= BAR


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["cuda", "trt"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runtime", help="for cuda, `reference` rehearses it with no GPU")
    parser.add_argument("--side", type=int, default=64, help="of trt's image; larger makes fp16 a surer choice")
    given, started = parser.parse_args(), time.monotonic()
    (folder := given.folder.resolve()).mkdir(parents=True, exist_ok=True)
    if given.command == "cuda":
        mended = cuda(folder, given.runtime or "ort-cuda")
    else:
        mended = trt(folder, given.runtime or "trt:fp16", given.side)
    print(f"{'MENDED' if mended else 'NOT SHOWN'}, {time.monotonic() - started:.0f} s in all")
    return int(not mended)


if __name__ == "__main__":
    sys.exit(main())
