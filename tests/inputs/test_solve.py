import numpy as np
import pytest

from reducer.base.errors import ReducerError
from reducer.session.samples import load_cases
from reducer.session.settings import Settings
from tests.helpers import evaluate, parse, write


def named(graph, **dims):
    """The text syntax of older releases of onnx has no formulas, so they are put in afterwards."""
    model = parse(graph)
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in dims:
                dim.dim_param = dims[dim.dim_param]
    return model


def generated(model, store, **settings):
    [case] = load_cases(model, Settings(**settings), None, store)
    return {name: feed.array() for name, feed in case.feeds.items()}


def decoder(new="N", total="T", cache="k"):
    """It runs only if the mask is as long as the cache and the new tokens together."""
    return f"""g (int64[B,{new}] ids, float[C,{total}] attention_mask, float[D,1,P,2] {cache}) => (float[B,1,?,3] y)
        <float[3,2] table = {{1,2,3,4,5,6}}, int64[1] one = {{1}}, int64[2] two = {{1,3}}> {{
        e = Gather(table, ids)  fresh = Unsqueeze(e, one)  keys = Concat<axis = -2>({cache}, fresh)
        m = Unsqueeze(attention_mask, two)  y = Concat<axis = 3>(keys, m) }}"""


@pytest.mark.parametrize(
    "model",
    [
        named(decoder(), P="s1", N="s2", T="s3"),
        named(decoder(), P="s1", N="s2", T="s1 + s2"),
        named(decoder(cache="past_key"), P="past_sequence_length", T="past_sequence_length + 1"),
        named(decoder(), P="past length", N="new length", T="past length + new length"),
        named(decoder(new="1")),
        named(decoder(new="1", total="16")),
        named(decoder(total="N")),
        named(decoder(new="?", total="?")),
    ],
    ids=lambda _: "",
)
@pytest.mark.parametrize("shapes", [None, "B=3"])
def test_a_decoder_runs_on_its_generated_inputs(model, shapes, store):
    assert len(evaluate(model, generated(model, store, shapes=shapes))["y"]) == (3 if shapes else 1)


@pytest.mark.parametrize("shapes", ["P=5,N=2", "P:5,T:7", "ids:1x2,attention_mask:1x7", "k:1x1x5x2,T=7"])
def test_any_two_lengths_give_the_third(shapes, store):
    feeds = generated(parse(decoder()), store, shapes=shapes)
    assert [feed.shape for feed in feeds.values()] == [(1, 2), (1, 7), (1, 1, 5, 2)]


PAIR = "g (float[F] a, float[S] b) => (float[F] y) { y = Abs(a) }"


@pytest.mark.parametrize(
    ("formula", "shapes", "sizes"),
    [
        ("2*S + 1", None, (17, 8)),
        ("2*S + 1", "a:7", (7, 3)),
        ("Max(1, (S - 1)//2)", "S=9", (4, 9)),
        ("floor(S/2)", "S=9", (4, 9)),
        ("4*hidden", "hidden=3", (12, 8)),
        ("S - 100", None, (8, 8)),
        ("S // 0", None, (8, 8)),
        ("seq-len", None, (8, 8)),
        ("net/x_0", None, (8, 8)),
        ("S ** S ** S ** S", None, (8, 8)),
    ],
)
def test_formulas_hold(formula, shapes, sizes, store):
    assert tuple(map(len, generated(named(PAIR, F=formula), store, shapes=shapes).values())) == sizes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shapes": "Q=2"}, "no dimension 'Q'; they have F, S"),
        ({"shapes": "Q:2"}, "no input or dimension 'Q'"),
        ({"shapes": "F=2", "inputs": {"a": np.ones(3), "b": np.ones(3)}}, r"sets F to 2, but 'a' has the shape \[3\]"),
    ],
)
def test_bad_sizes_are_named(settings, message, store):
    with pytest.raises(ReducerError, match=message):
        generated(parse(PAIR), store, **settings)


def test_the_total_is_limited_before_anything_is_generated(store):
    inputs = ", ".join(f"float[536870912] x{at}" for at in range(50))
    with pytest.raises(ReducerError, match=r"50 generated inputs would take 107.37 GB, and the limit is 4 GiB"):
        generated(parse(f"g ({inputs}) => (float[N] y) {{ y = Abs(x0) }}"), store)


def test_a_range_is_never_wrapped_round(store):
    model = parse("g (uint8[99] x) => (uint8[99] y) { y = Abs(x) }")
    assert generated(model, store, val_range=["[250,300]"])["x"].min() >= 250
    with pytest.raises(ReducerError, match="does not fit 'x'"):
        generated(model, store, val_range=["[300,400]"])


def test_the_generated_shapes_are_shown(cli, tmp_path):
    ran = cli("check", write(tmp_path, decoder()), "--shapes", "P=3")
    assert ran.status == 0 and "ids:1x8, attention_mask:1x11, k:1x1x3x2" in ran.out
