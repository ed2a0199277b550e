"""A campaign judges by the user's metric."""

import json

from tests.helpers import needs_ort

DOUBLING = """
import onnxruntime

def run(model_path, inputs):
    session = onnxruntime.InferenceSession(model_path)
    gain = 2 if b"Tanh" in open(model_path, "rb").read() else 1
    values = session.run(None, inputs)
    return {out.name: value * value.dtype.type(gain) for out, value in zip(session.get_outputs(), values)}
"""


@needs_ort
def test_a_cosine_is_blind_to_a_wrong_scale(cli, tmp_path):
    (tmp_path / "doubling.py").write_text(DOUBLING)
    words = ["fuzz", "--runtime", "doubling.py", "--ops", "Tanh", "--models", "6", "-j", "1", "--json"]
    assert json.loads(cli(*words, "-o", "plain").out)["findings"]
    assert not json.loads(cli(*words, "-o", "cosine", "--metric", "cosine:0.99").out)["findings"]
