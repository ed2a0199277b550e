"""The corpus's failures of tools that rewrite models: `--transform` beside the same job through `--check`.

    python -m benchmarks.transforms OUT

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
import judge
facts = judge._facts({case!r})
sys.exit(judge.matches(facts, "RESULT " + judge._run_transform(facts["options"], sys.argv[1], {{}})))
"""


def environment(known: Known, folder: Path) -> Path:
    others = {"numpy", "onnx", "onnxruntime"} - {known.failing_release.partition("==")[0]}
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "--clear", str(folder)], check=True)
    install = [*uv, "pip", "install", "--compile-bytecode", "--python", str(folder)]
    subprocess.run([*install, known.failing_release, *others], check=True)
    return folder / "bin/python"


def measure(known: Known, folder: Path) -> str:
    model, inputs = save(bury(known, hosts.branchy(300, opset_of(known))), folder)
    python, script = environment(known, folder / "env"), folder / "check.py"
    script.write_text(_CHECK.format(root=str(Path(judge.__file__).parent), case=known.name))
    ways = {"transform": [f"{known.runtime}:python={python}"], "check": [str(python), str(script), "{}"]}
    cells, seconds = [known.name], {}
    for flag, words in ways.items():
        out, began = folder / flag, time.perf_counter()
        command = [sys.executable, "-m", "reducer", str(model), "--inputs", str(inputs), "-o", str(out)]
        subprocess.run([*command, f"--{flag}", *words], check=True, stdout=subprocess.DEVNULL)
        seconds[flag] = time.perf_counter() - began
        nodes = count_nodes(onnx.load(out / "model.onnx").graph)
        shown = judge.shows(known.name, out / "model.onnx", out / "inputs.npz", python)
        cells.append(f"{seconds[flag]:.1f} s, {nodes} of {known.facts['nodes']} nodes{'' if shown else ', WRONG'}")
    status = subprocess.run([python, "-I", folder / "transform/repro.py"], capture_output=True).returncode
    return f"| {' | '.join(cells)} | {seconds['check'] / seconds['transform']:.1f} | {status} |"


def main(out: Path) -> None:
    out.mkdir()  # A run in an earlier one's folder would resume.
    print("| Case | --transform | --check | Ratio | repro.py's status |\n| --- | --- | --- | --- | --- |")
    for known in all_known():
        if known.flag == "--transform":
            print(measure(known, out.absolute() / known.name), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
