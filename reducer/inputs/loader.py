"""Run a Polygraphy data loader script. It is the user's own program, so it gets a process of its own."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.inputs.files import Sample, read_npz

MOST_SAMPLES = 100
_PROGRAM = """
import itertools, os, runpy, sys, zipfile
import numpy as np
script, function, folder, count = sys.argv[1:]
sys.argv[:] = [script]
sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
names = runpy.run_path(script)
if function not in names:
    sys.exit("it defines no function " + function)
for number, sample in enumerate(itertools.islice(names[function](), int(count))):
    with zipfile.ZipFile(os.path.join(folder, "%04d.npz" % number), "w") as archive:
        for name, value in sample.items():
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            with archive.open(name + ".npy", "w", force_zip64=True) as file:
                np.save(file, array.astype(str) if array.dtype == object else array, allow_pickle=False)
"""


def run_loader(given: str) -> list[Sample]:
    """`given` is `script.py`, or `script.py:function` for another name than `load_data`."""
    script, _, function = (
        (given, "", "load_data") if os.path.exists(given) or ":" not in given else given.rpartition(":")
    )
    if not os.path.isfile(script):
        raise ReducerError(f"the data loader script {script} does not exist")
    with tempfile.TemporaryDirectory(prefix="onnx-reduce-") as folder:
        command = [sys.executable, "-B", "-c", _PROGRAM, script, function, folder, str(MOST_SAMPLES)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
        samples = [] if done.returncode else [read_npz(path) for path in sorted(Path(folder).iterdir())]
    if not samples:
        reason = "".join(done.stderr.strip().splitlines()[-1:]) if done.returncode else "it yields no sample"
        raise ReducerError(f"the data loader script {script} failed: {reason}")
    return samples
