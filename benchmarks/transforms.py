"""The corpus's failures of tools that rewrite models, and of OpenVINO: built in, beside the same job through `--check`.

    python -m benchmarks.transforms OUT [PREFIX]

Each runs in a new environment with only the failing release, onnx, numpy and ONNX Runtime, and so does its repro.py.
"""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path

import onnx

from corpus import hosts, judge
from corpus.bury import bury, opset_of, save
from corpus.known import Known, all_known, count_nodes

# As a user would write it: one process for each candidate, which says nothing of invalid ones.
_CHECK = """import sys
sys.path.insert(0, {root!r})
import judge, numpy
facts, inputs = judge._facts({case!r}), numpy.load(sys.argv[2]) if sys.argv[2:] else {{}}
sys.exit(judge.matches(facts, "RESULT " + judge.{function}(facts["options"], sys.argv[1], inputs)))
"""


def environment(known: Known, folder: Path) -> Path:
    others = {"numpy", "onnx", "onnxruntime"} - {known.failing_release.partition("==")[0]}
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "--clear", str(folder)], check=True)
    install = [*uv, "pip", "install", "--compile-bytecode", "--python", str(folder)]
    if known.runtime == "openvino":  # Without its telemetry.
        subprocess.run([*install, "--no-deps", known.failing_release], check=True)
    subprocess.run([*install, *others, *([known.failing_release] if known.flag == "--transform" else [])], check=True)
    return folder / "bin/python"


def measure(known: Known, folder: Path) -> str:
    model, inputs = save(bury(known, hosts.branchy(300, opset_of(known))), folder)
    python, script = environment(known, folder / "env"), folder / "check.py"
    function, fed = ("_run_transform", []) if known.flag == "--transform" else ("_run_openvino", ["{inputs}"])
    script.write_text(_CHECK.format(root=str(Path(judge.__file__).parent), case=known.name, function=function))
    ways = {
        "ours": [known.flag, f"{known.runtime}:python={python}"],
        "check": ["--check", str(python), str(script), "{}", *fed],
    }
    cells, seconds = [known.name], {}
    for way, words in ways.items():
        out, began = folder / way, time.perf_counter()
        command = [sys.executable, "-m", "reducer", str(model), "--inputs", str(inputs), "-o", str(out)]
        subprocess.run([*command, *words], check=True, stdout=subprocess.DEVNULL)
        seconds[way] = time.perf_counter() - began
        nodes = count_nodes(onnx.load(out / "model.onnx").graph)
        shown = judge.shows(known.name, out / "model.onnx", out / "inputs.npz", python)
        cells.append(f"{seconds[way]:.1f} s, {nodes} of {known.facts['nodes']} nodes{'' if shown else ', WRONG'}")
    status = subprocess.run([python, "-I", folder / "ours/repro.py"], capture_output=True).returncode
    return f"| {' | '.join(cells)} | {seconds['check'] / seconds['ours']:.1f} | {status} |"


def main(out: Path, prefix: str = "") -> None:
    out.mkdir()  # A run in an earlier one's folder would resume.
    print("| Case | Built in | --check | Ratio | repro.py's status |\n| --- | --- | --- | --- | --- |")
    for known in all_known():
        if (known.flag == "--transform" or known.runtime == "openvino") and known.name.startswith(prefix):
            print(measure(known, out.absolute() / known.name), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
