import importlib.metadata
import json
import textwrap

import pytest

from tests.helpers import needs_ort

SCRIPT = """import math, random, sys, torch, torch.nn as nn, torch.nn.functional as F
torch.manual_seed(0)
{before}
class ZqNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.zqfirst = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU())
        self.zqlast = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
        self.calls = 0
    def forward(self, {parameters}):
        h = self.zqfirst(x)
{body}
        return self.zqlast(h)
model, x = ZqNet().eval(), torch.randn(2, 6, 8)
torch.onnx.export(model, {example}, "model.onnx", dynamo={dynamo}, {options})
{after}
"""
DYNAMIC = {
    False: 'input_names=["x"], dynamic_axes={"x": {0: "batch", 1: "time"}}',
    True: 'dynamic_shapes=({0: "batch", 1: "time"},)',
}


def pytest_collection_modifyitems(items):
    try:
        found = importlib.metadata.version("torch").partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        found = "none"
    for item in (item for item in items if item.path.parent.name == "exports"):
        item.add_marker(needs_ort)
        item.add_marker(pytest.mark.skipif(found != "2.13.0", reason=f"needs torch 2.13.0, found {found}"))


@pytest.fixture
def script(tmp_path):
    """Write export.py around some lines of `forward`, and return the numbers of those that end in `# guilty`."""

    def write(body, dynamo=False, dynamic=False, **parts):
        usual = {"before": "", "after": "", "parameters": "x", "example": "(x,)"}
        usual["options"] = DYNAMIC[dynamo] if dynamic else ""
        text = SCRIPT.format(body=textwrap.indent(body, " " * 8), dynamo=dynamo, **{**usual, **parts})
        (tmp_path / "export.py").write_text(text)
        return [number for number, line in enumerate(text.splitlines(), 1) if line.endswith("# guilty")]

    return write


@pytest.fixture
def as_json(cli):
    def run(*words, status):
        ran = cli(words[0], "--json", *words[1:])
        assert ran.status == status, ran
        return json.loads(ran.out)

    return run
