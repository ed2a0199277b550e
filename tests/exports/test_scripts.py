"""The user's script runs as it is, and their files stay as they are."""

import subprocess
import sys

import pytest

from tests.helpers import ENVIRONMENT

AFTERWARDS = """import os, onnx, onnxruntime
onnx.checker.check_model("model.onnx")
onnx.save(onnx.load("model.onnx"), os.path.join(os.path.dirname(__file__), "copy.onnx"))
assert onnxruntime.InferenceSession("copy.onnx") and os.path.getsize("model.onnx") > 500
assert sys.argv[1:] == ["--size", "3"]
class Second(nn.Module):
    def forward(self, x):
        return x / x.max().item()  # guilty
torch.onnx.export(Second(), (x,), "second.onnx", dynamo=False)"""


def test_several_models_are_checked_in_turn_and_no_file_of_the_user_changes(script, as_json, tmp_path):
    lines = script("pass", after=AFTERWARDS)
    (tmp_path / "model.onnx").write_text("mine")
    found = as_json("check", "export.py", "--python", sys.executable, "--", "--size", "3", status=1)
    assert [(each["name"], each["status"]) for each in found["models"]] == [
        ("model.onnx", "passes"),
        ("second.onnx", "fails"),
    ]
    assert found["cause"]["source"]["line"] == lines[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export.py", "model.onnx"]
    assert (tmp_path / "model.onnx").read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("print(1)", "never called torch.onnx.export"),
        (
            "import torch\ntorch.onnx.export(torch.nn.Tanh(), torch.ones(4), 'm.onnx', dynamo=False, opset_version=2)",
            "options",
        ),
        ("x = 1\nopen('weights.pt')", "export.py:2"),
        (
            "import torch\ntorch.onnx.export(torch.nn.Linear(3, 3), (torch.ones(4),), 'm.onnx', dynamo=False)",
            "itself raises",
        ),
    ],
)
def test_a_script_that_gives_no_model_gets_a_clear_answer(text, words, cli, tmp_path):
    (tmp_path / "export.py").write_text(text)
    ran = cli("check", "export.py")
    assert ran.status == 2 and words in ran.err and "Traceback" not in ran.err


def test_a_faithful_export_goes_on_to_the_runtime_and_our_process_has_no_torch(script, tmp_path):
    script("h = h.cos()")
    (tmp_path / "faulty.py").write_text(
        "import onnx, onnxruntime\n"
        "def run(path, inputs):\n"
        "    session, wrong = onnxruntime.InferenceSession(path), b'Cos' in onnx.load(path).SerializeToString()\n"
        "    return {spec.name: y + wrong for spec, y in zip(session.get_outputs(), session.run(None, inputs))}\n"
    )
    program = (
        "import sys, onnx; from reducer.cli.main import main\n"
        "assert main(['export.py', '--runtime', 'faulty.py', '-o', 'out']) == 0 and 'torch' not in sys.modules\n"
        "assert [node.op_type for node in onnx.load('out/model.onnx').graph.node] == ['Cos']"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=ENVIRONMENT, check=True)


def test_a_module_is_checked_and_worked_round_from_python(tmp_path):
    (tmp_path / "use.py").write_text("""import onnxruntime, pytest, reducer, torch
class Net(torch.nn.Module):
    def forward(self, x):
        return x.sin().roll(7, 1)
x, export = torch.randn(2, 5), {"dynamo": False}
assert reducer.check(torch.nn.Linear(5, 2), args=(x,), export=export).passed
result = reducer.check(Net(), args=(x,), export=export)
assert result.cause["source"] == {"file": "use.py", "line": 4}
with pytest.raises(AssertionError, match="Cause: bug"):
    result.assert_passes()
mended = reducer.workaround(Net().eval(), args=(x,), export=export)
session = onnxruntime.InferenceSession(mended.model.SerializeToString())
torch.testing.assert_close(torch.tensor(session.run(None, {"x": 2 * x.numpy()})[0]), Net()(2 * x))
assert mended.steps[0]["change"] == "use the dynamo exporter"
""")
    subprocess.run([sys.executable, "use.py"], cwd=tmp_path, env=ENVIRONMENT, check=True)


def test_activations_are_found_by_the_names_of_their_modules(script, as_json, tmp_path):
    after = """import numpy
seen = {}
for name, module in model.named_modules():
    module.register_forward_hook(lambda _, __, y, name=name: seen.update({name or "y": y.detach().numpy()}))
model.zqlast[0].bias.data += 1
model(x), numpy.savez("in.npz", x=x.numpy()), numpy.savez("expected.npz", **seen)"""
    script("pass", options='input_names=["x"], output_names=["y"]', after=after)
    subprocess.run([sys.executable, "export.py"], cwd=tmp_path, check=True, capture_output=True)
    evidence = as_json("check", "model.onnx", "--inputs", "in.npz", "--expected", "expected.npz", status=1)["cause"][
        "evidence"
    ]
    assert "/zqlast/zqlast.0/Add" in evidence[-1] and "zqfirst.2" in evidence[-1]


@pytest.mark.parametrize(
    "before", ["", "torch.set_float32_matmul_precision('medium')", "torch.backends.fp32_precision = 'tf32'"]
)
def test_the_module_is_run_without_tf32(before, script, as_json):
    """No GPU is at hand, so the module itself errs wherever a GPU would round."""
    rounds = "torch.backends.cudnn.allow_tf32 or torch.get_float32_matmul_precision() != 'highest'"
    script(f"h = h + 0.01 * (not torch.onnx.is_in_onnx_export() and ({rounds}))", before=before, dynamo=bool(before))
    assert as_json("check", "export.py", status=0)["outputs"]
