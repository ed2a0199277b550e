"""--expected compares every output, or says which it did not."""

import numpy as np
import pytest

from tests.helpers import write

X = np.float32([1, -2])
Y = np.float32([1, 0])
SEQUENCE = "g (float[2] x) => (float[2] y, seq(float[2]) s) { y = Relu(x)  s = SequenceConstruct(x, y) }"
MAP = """g (float[2] x) => (seq(map(string, float)) m) { m = ai.onnx.ml.ZipMap<classlabels_strings = ["b", "a"]>(x) }"""
WHOLE = "g (float[2] x) => (int64[2] n) { n = Cast<to = 7>(x) }"


@pytest.mark.parametrize(
    ("graph", "record", "passes", "said"),
    [
        (SEQUENCE, {"y": Y, "s": np.stack([X, Y])}, True, "its outputs match"),
        (SEQUENCE, {"y": Y, "s[0]": X, "s[1]": Y + 1}, False, "'s[1]' is wrong"),
        (SEQUENCE, {"y": Y, "s": X[None]}, False, "'s[1]' is missing"),
        (SEQUENCE, {"y": Y, "z": Y}, True, "has no value for that. Not checked: --expected holds 'z'"),
        (MAP, {"m[0][keys]": ["a", "b"], "m[0][values]": X[::-1]}, True, "its outputs match"),
        (MAP, {"m[0][keys]": ["a", "b"], "m[0][values]": X}, False, "'m[0][values]' is wrong"),
        (WHOLE, {"n": X + np.float32([0.5, 0])}, False, "'n' is int64, expected float"),
    ],
)
def test_recorded_outputs(cli, tmp_path, graph, record, passes, said):
    np.savez(tmp_path / "in.npz", x=X)
    np.savez(tmp_path / "want.npz", **record)
    model = write(tmp_path, graph, domains=', "ai.onnx.ml": 3')
    ran = cli("check", model, "--inputs", "in.npz", "--expected", "want.npz")
    assert (ran.status == 0) == passes and said in " ".join((ran.out + ran.err).split()), ran


def test_every_sample_is_compared(cli, tmp_path):
    for folder, name, arrays in (("in", "x", [X, X]), ("want", "y", [Y, Y + 1])):
        (tmp_path / folder).mkdir()
        for at, array in enumerate(arrays):
            np.savez(tmp_path / folder / f"{at}.npz", **{name: array})
    ran = cli("check", write(tmp_path, SEQUENCE), "--inputs", "in", "--expected", "want")
    assert ran.status == 1 and "'y' is wrong" in ran.out, ran


@pytest.mark.parametrize("command, status", [(["check"], 1), ([], 2)])
def test_the_first_recorded_intermediate_that_diverges_is_named(command, status, cli, tmp_path):
    """The export has Sin where the record's author computed Cos."""
    graph = "g (float[2] x) => (float[2] y) { a = Neg(x)  [wave] b = Sin(a)  c = Exp(b)  y = Neg(c) }"
    np.savez(tmp_path / "in.npz", x=X)
    np.savez(tmp_path / "want.npz", y=-np.exp(np.cos(-X)), c=np.exp(np.cos(-X)), b=np.cos(-X), a=-X)
    ran = cli(*command, write(tmp_path, graph), "--inputs", "in.npz", "--expected", "want.npz")
    said = " ".join((ran.out + ran.err).split())
    assert ran.status == status and "agree with each other, and not with the expected outputs" in said
    assert "is made by the Sin 'wave': 'b' is wrong" in said and "'a' is still right" in said
