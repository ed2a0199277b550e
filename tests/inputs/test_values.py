import ml_dtypes
import numpy as np
import pytest

from reducer.base.errors import ReducerError
from reducer.graph.save import write_arrays
from reducer.inputs.fit import fit_inputs, read_inputs
from reducer.inputs.generate import Recipe, generate_inputs
from reducer.inputs.shapes import parse_shapes
from tests.helpers import case_of

PAIR = "g (float[N,2] x, int32[1] k) => (float[N,2] y) { y = Abs(x) }"
X, K = np.ones((3, 2), np.float32), np.ones(1, np.int32)


def test_a_transformers_inputs_are_in_range():
    case = case_of("""g (int64[batch,seq] ids, int64[batch,seq] attention_mask, int64[1] lengths) => (float[N,1] y)
        <float[3,1] table = {1,2,3}, int64[1] flat = {-1}> { i = Reshape(ids, flat)  y = Gather(table, i) }""")
    inputs = generate_inputs(case, 0, {"ids": (2, 50)}, Recipe())
    assert set(inputs["ids"].flat) == {0, 1, 2}
    assert np.array_equal(inputs["attention_mask"], np.ones((2, 50)))
    assert inputs["lengths"] == [50]


def test_the_seed_decides_the_values():
    first, again, other = (generate_inputs(case_of(PAIR), seed, {}, Recipe())["x"] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_harmless_types_are_converted():
    inputs = fit_inputs({"x:0": X.astype(">f8"), "k": 1, "spare": X}, case_of(PAIR), "")
    assert {name: array.dtype for name, array in inputs.items()} == {"x": np.float32, "k": np.int32}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "no array for the input 'k'"),
        ({"x": X.T, "k": K}, r"declared as \[N,2\], not \[2,3\]"),
        ({"x": X, "k": [1 << 40]}, "do not fit"),
        ({"x": X, "k": [0.5]}, "do not fit"),
        ({"x": X.astype(float) * 1e300, "k": K}, "do not fit"),
        ({"x": X, "k": ["one"]}, "cannot be converted"),
    ],
)
def test_inputs_that_do_not_fit_are_named(arrays, message):
    with pytest.raises(ReducerError, match=message):
        fit_inputs(arrays, case_of(PAIR), "")


@pytest.mark.parametrize("size", [3, 400_000])
def test_bf16_goes_through_an_npz_exactly(size, store, tmp_path):
    array = np.linspace(-9, 9, size).astype(ml_dtypes.bfloat16)
    write_arrays({"file": store.put(array)}, tmp_path / "in.npz")
    assert np.load(tmp_path / "in.npz")["file"].dtype == np.float32
    case = case_of("g (bfloat16[N] file) => (bfloat16[N] y) { y = Abs(file) }")
    assert read_inputs(tmp_path / "in.npz", case)["file"].tobytes() == array.tobytes()


def test_shapes_are_read_as_trtexec_reads_them():
    case = case_of('g (float[N,2] "x:0", float[M] k) => (float[M] y) { y = Abs(k) }')
    assert parse_shapes("'x:0':3x2, k:7", case) == {"x:0": (3, 2), "k": (7,)}
    for text, message in (("k", "not a shape"), ("z:1", "no input 'z'"), ("k:1x1", "declared as")):
        with pytest.raises(ReducerError, match=message):
            parse_shapes(text, case)
