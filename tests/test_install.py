"""The package as a user installs it: outside the checkout, and with no runtime."""

import os
import shutil
import subprocess
import sys

from tests.helpers import ROOT, chain, ops, run_script, write


def test_the_demo_and_a_transform_run_from_a_wheel_with_no_extra(tmp_path):
    def run(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "*-repro"))
    uv, python = [sys.executable, "-m", "uv"], tmp_path / "env/bin/python"
    run(*uv, "build", "--wheel", "--python", sys.executable, "-o", "dist", "source")
    shutil.rmtree(tmp_path / "source")
    run(*uv, "venv", "--python", sys.executable, "env")
    run(*uv, "pip", "install", "--python", python, "-c", ROOT / "constraints.txt", *tmp_path.glob("dist/*.whl"))

    assert run(tmp_path / "env/bin/onnx-reduce", "demo").startswith("Runtime: reference")
    assert ops(tmp_path / "demo-repro/model.onnx") == ["ReduceMean", "Mul", "Sub", "Sqrt"]
    assert run_script(tmp_path / "demo-repro", python).returncode == 1
    run(python, "-c", "import strategies")

    write(tmp_path, chain(5, {2: "Mish"}), opset=18)
    run(tmp_path / "env/bin/onnx-reduce", "model.onnx", "--transform", "opset:target_version=17")
    assert ops(tmp_path / "model-repro/model.onnx") == ["Mish"]
    assert run_script(tmp_path / "model-repro", python).returncode == 1
