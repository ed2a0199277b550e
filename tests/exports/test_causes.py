"""The cause and the line, on a real torch."""

import json
import shutil

import numpy as np
import pytest

from tests.helpers import ROOT

# The rest of the corpus takes as long again; `python -m benchmarks.exports corpus/exports` runs it.
CASES = [
    "defect_finder", "gesture_tracker", "intent_router", "load_forecaster", "photo_grader", "radio_classifier",
    "text_tagger", "tiny_decoder", "basket_encoder", "link_scorer", "trip_estimator",
]  # fmt: skip
TWICE = """class Twice(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)
    symbolic = staticmethod(lambda g, x: g.op("Mul", x, x))"""


@pytest.mark.parametrize("name", CASES)
def test_a_script_of_the_corpus_gets_its_cause_and_its_line(name, as_json, tmp_path):
    shutil.copy(ROOT / "corpus/exports" / name / "export.py", tmp_path)
    wanted = json.loads((ROOT / "corpus/exports" / name / "case.json").read_text())
    found = as_json("check", "export.py", status=int(wanted["kind"] != "none"))
    cause = found["cause"] or {"kind": "none", "source": {"line": None}}
    assert cause["kind"] == wanted["kind"] and cause["source"]["line"] in (wanted["line"] or [None])
    assert [path.name for path in tmp_path.iterdir()] == ["export.py"]


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("if h.dim() == 3 and h.shape[1] > 0: pass\nh = h / h.abs().max().item()  # guilty", ".item()"),
        ("h = h / math.sqrt(h.size(1))  # guilty", "n ** 0.5"),
        ("for t in range(h.size(1)):  # guilty\n    h = h + h[:, t, None].sin()", "loop"),
        ("h = torch.stack([row.softmax(0) for row in h])  # guilty", "loop"),
        ("mean = h.detach().numpy().mean(1, keepdims=True)  # guilty\nh = h - torch.from_numpy(mean)", "Stay in torch"),
        ("self.calls += 1  # guilty\nh = h * self.calls", "state"),
        ("h = h * random.random()  # guilty", "pass it in"),
        ("h = F.dropout(h, 0.3)  # guilty", "training=self.training"),
        ("h = h.relu() if torch.onnx.is_in_onnx_export() else h.sigmoid()  # guilty", "usual code"),
    ],
)
def test_what_an_export_cannot_record_is_the_users_to_change(body, advice, script, as_json):
    lines = script(body, dynamic=True)
    cause = as_json("check", "export.py", status=1)["cause"]
    assert (cause["kind"], cause["step"], cause["source"]) == (
        "model-code",
        "model",
        {"file": "export.py", "line": lines[0]},
    )
    assert advice in cause["evidence"][-1]


def test_a_wrong_translation_of_ones_own_is_the_users_too(script, as_json):
    lines = script("h = Twice.apply(h)  # guilty", before=TWICE)
    cause = as_json("check", "export.py", status=1)["cause"]
    assert (cause["kind"], cause["source"]["line"]) == ("model-code", lines[0])


def test_a_write_through_a_view_is_followed(script, as_json):
    lines = script("h = h.clone()\nflat = h.view(-1, 8)\nflat.clamp_(min=0.2)  # guilty")
    cause = as_json("check", "export.py", status=1)["cause"]
    assert (cause["kind"], cause["source"]["line"]) == ("bug", lines[0])


def test_every_call_that_cannot_be_exported_is_listed(script, as_json):
    script("h = h - h.median(1, True).values\nh = h + h.cummax(1).values\nh = h + torch.lgamma(h)")
    found = as_json("check", "export.py", status=1)
    assert found["cause"]["kind"] == "unsupported"
    assert sorted(blocker["op"] for blocker in found["blockers"]) == ["cummax", "lgamma", "median"]


def test_the_users_inputs_reach_a_branch_that_no_other_does(script, as_json, tmp_path):
    lines = script("if x[0, 0, 0] == 731:  # guilty\n    h = -h", options='input_names=["x"]')
    as_json("check", "export.py", status=0)
    np.savez(tmp_path / "in.npz", x=np.full((2, 6, 8), 731, np.float32))
    cause = as_json("check", "export.py", "--inputs", "in.npz", status=1)["cause"]
    assert cause["source"]["line"] == lines[0] and "The failure appears on your inputs." in cause["evidence"]


@pytest.mark.parametrize(
    "parts",
    [
        {"body": "top, at = h.relu().topk(3, 1)\nh = h.gather(1, at) + top"},
        {"body": "h = F.dropout(h, 0.5, self.training)", "example": "(x,) if model.train() else ()"},
        {
            "body": "h = h.masked_fill(mask[..., None] == 0, 0) * scale",
            "parameters": "x, unused, mask=None, scale=2.0",
            "example": "(x, x + 1, {'mask': torch.ones(2, 6, dtype=torch.long)})",
        },
    ],
    ids=["ties", "training mode", "unused, named and default arguments"],
)
def test_a_faithful_export_passes(parts, script, as_json):
    script(**parts)
    assert as_json("check", "export.py", status=0)["outputs"][0]["error"] < 1e-5


def test_the_search_does_not_slip_to_a_bug_that_only_a_cut_has(script, as_json):
    """The optimiser writes an invalid model for a call that returns its input, but only where that is an output."""
    same = "h = h.to(torch.float32)\n" * 12
    lines = script(f"{same}h = F.avg_pool2d(h, 3, 1, 1, divisor_override=2)  # guilty\n{same}", dynamo=True)
    assert as_json("check", "export.py", status=1)["cause"]["source"]["line"] == lines[0]
