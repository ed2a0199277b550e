"""Models and checks that several test files use."""

import importlib.metadata
import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from corpus import browser, hosts
from corpus.bury import bury, opset_of, save
from corpus.known import PINNED, Known
from reducer.graph.case import Case
from reducer.subjects.pipeline import Pipeline
from reducer.subjects.references import ReferenceRuns

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROOT = Path(__file__).parent.parent
CLI = [sys.executable, "-m", "reducer"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
HAS_GPU = Path("/dev/nvidiactl").exists()


def _needs(distribution, version):
    try:
        found = importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        found = "none"
    return pytest.mark.skipif(found != version, reason=f"needs {distribution} {version}, found {found}")


needs_ort = _needs("onnxruntime", PINNED["onnxruntime"])
needs_openvino = _needs("openvino", PINNED["openvino"])
needs_rtx = _needs("tensorrt-rtx", PINNED["tensorrt_rtx"])
needs_qnn = _needs("onnxruntime-qnn", "2.7.0")
needs_browser = pytest.mark.skipif(
    not (browser.CHROMIUM and browser.PACKAGE.exists()), reason="needs chromium, and npm for `make test`"
)


def parse(graph, opset=17, domains=""):
    ir = 8 if opset < 19 else 10
    return onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}{domains}]>\n{graph}')


def case_of(graph, **options):
    return Case.of(parse(graph, **options))


def pipeline(executor, runtime, references=(), **more):
    runs = ReferenceRuns(executor)
    return Pipeline(executor=executor, runtime=runtime, references=references, reference_runs=runs, **more)


def write(folder, graph, name="model.onnx", **options):
    onnx.save(parse(graph, **options), folder / name)
    return folder / name


def chain(length, ops=None, shape="4"):
    """A chain of Tanh nodes named n0, n1 and so on. `ops` maps positions to other operators."""
    nodes = [f"[n{i}] t{i + 1} = {(ops or {}).get(i, 'Tanh')}(t{i})" for i in range(length)]
    return f"g (float[{shape}] t0) => (float[{shape}] t{length}) {{ {' '.join(nodes)} }}"


def buried(folder, name, nodes=300, filler=0, **options):
    known = Known.named(name)
    return save(bury(known, hosts.branchy(nodes, opset_of(known), **options), filler=filler), folder)


def ops(model):
    model = onnx.load(model) if isinstance(model, Path) else model
    return [node.op_type for node in model.graph.node]


def needing(*words):
    """A quick check command, which fails while the candidate's bytes hold all these words."""
    return ["sh", "-c", " && ".join(f'grep -qa {word} "$0"' for word in words) + " && exit 1; exit 0", "{}"]


def all_bytes(data):
    """The zip, and all that is inside it and inside its own archives."""
    if not data.startswith(b"PK"):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return data + b"".join(all_bytes(archive.read(name)) for name in archive.namelist())


def run_script(folder, python=sys.executable):
    return subprocess.run([python, "-I", folder / "repro.py"], capture_output=True, text=True, timeout=300)


def environment_with(folder, *packages, python=sys.executable):
    """Make an environment that has only these packages and numpy, and return its interpreter."""
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "--python", python, folder], check=True)
    alone = ["--no-deps"] if any(name.startswith("openvino") for name in packages) else []  # Not its telemetry.
    install = [*uv, "pip", "install", "--compile-bytecode", "--python", folder, *alone]
    subprocess.run([*install, "numpy", *packages], check=True)
    return folder / "bin/python"


def evaluate(model, feeds):
    """Every output by name, from ONNX Runtime with no optimisation."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)
