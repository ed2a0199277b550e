"""What does an implementation make of a model? Calls it directly, and shares no code with the reducer.

    python -m corpus.replay TARGET

prints, as JSON, what TARGET and each entry's witness give for the entries of found/TARGET. The packages are imported
once, and each run has a forked process of its own, so that a crash is a result.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto

from corpus import browser
from corpus.findings import FOUND, IN_BROWSER, Arrays, Found, Outcome, all_found, to_text

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def _onnxruntime(ort: Any, model: ModelProto, inputs: Arrays, level: str = "ORT_ENABLE_ALL") -> list[Any]:
    settings = ort.SessionOptions()
    settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    settings.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"], enable_fallback=False)
    return list(session.run(None, inputs))


def _openvino(ov: Any, model: ModelProto, inputs: Arrays) -> list[Any]:
    core = ov.Core()
    compiled = core.compile_model(
        core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    # It drops unused inputs, and renames one that is also an output.
    names = [next(iter(x.names & inputs.keys()), list(inputs)[at]) for at, x in enumerate(compiled.inputs)]
    return list(compiled([inputs[name] for name in names]).to_tuple())


def _evaluator(reference: Any, model: ModelProto, inputs: Arrays) -> list[Any]:
    return list(reference.ReferenceEvaluator(model).run(None, inputs))


# Each with the module that it is handed.
RUNTIMES: dict[str, tuple[str, Callable[[Any, ModelProto, Arrays], list[Any]]]] = {
    "onnxruntime": ("onnxruntime", _onnxruntime),
    "onnxruntime-unoptimised": ("onnxruntime", partial(_onnxruntime, level="ORT_DISABLE_ALL")),
    "openvino": ("openvino", _openvino),
    "onnx-reference": ("onnx.reference", _evaluator),
}
TOOLS: dict[str, tuple[str, Callable[[Any, ModelProto], ModelProto]]] = {
    "onnxsim": ("onnxsim", lambda tool, model: tool.simplify(model)[0]),
    "onnxslim": ("onnxslim", lambda tool, model: tool.slim(model)),
    "onnxscript": ("onnxscript.optimizer", lambda tool, model: tool.optimize(model)),
    "onnxoptimizer": ("onnxoptimizer", lambda tool, model: tool.optimize(model)),
}


def run(runtime: str, model: ModelProto, inputs: Arrays) -> Outcome:
    module, call = RUNTIMES[runtime]
    return _forked(partial(call, import_module(module), model, inputs))


def rewrite_and_run(tool: str, runtime: str, model: ModelProto, inputs: Arrays) -> Outcome:
    """What the tool's output gives, if it is valid."""
    rewrite = partial(TOOLS[tool][1], import_module(TOOLS[tool][0]))
    call = partial(RUNTIMES[runtime][1], import_module(RUNTIMES[runtime][0]))

    def both() -> list[Any]:
        output = rewrite(model)
        onnx.checker.check_model(output, full_check=True)
        return call(output, {x.name: inputs[x.name] for x in output.graph.input if x.name in inputs})

    return _forked(both)


def _first_cause(error: BaseException) -> str:
    return _first_cause(error.__cause__) if error.__cause__ else f"{type(error).__name__}: {error}"


def _forked(call: Callable[[], list[Any]]) -> Outcome:
    def child(pipe: Connection) -> None:
        os.dup2(2, 1)  # What a tool prints stays out of the JSON.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.alarm(120)
        try:
            pipe.send(Outcome(outputs=[to_text(np.asarray(output)) for output in call()]))
        except Exception as error:
            pipe.send(Outcome(error=_first_cause(error)))

    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=child, args=(theirs,))
    process.start()
    theirs.close()
    try:
        outcome: Outcome = ours.recv()
    except EOFError:
        process.join()
        return Outcome(crash=signal.Signals(-(process.exitcode or 0)).name)
    process.join()
    return outcome


def _in_a_browser(entries: list[Found]) -> Iterator[Outcome]:
    from playwright.sync_api import Error

    with browser.tab() as page:
        for found in entries:
            try:
                outputs = browser.run(page, found.model().SerializeToString(), found.arrays())
                yield Outcome(outputs=[to_text(output) for output in outputs])
            except Error as error:
                yield Outcome(error=error.message)
                page.reload()  # After an error, the runtime may be in any state.


def _on_its_target(found: Found) -> Outcome:
    given = found.model(), found.arrays()
    return rewrite_and_run(found.target, found.witness, *given) if found.target in TOOLS else run(found.target, *given)


def replay(target: str) -> dict[str, dict[str, Outcome]]:
    entries = all_found(target)
    given = list(_in_a_browser(entries) if target == IN_BROWSER else map(_on_its_target, entries))
    return {
        found.name: {"target": gives, "witness": run(found.witness, found.model(), found.arrays())}
        for found, gives in zip(entries, given, strict=True)
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Replay the bugs that the fuzzer found in one target.")
    parser.add_argument("target", choices=sorted(folder.name for folder in FOUND.iterdir()))
    json.dump(replay(parser.parse_args().target), sys.stdout, default=vars, indent=1)
