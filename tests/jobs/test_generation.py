import json
import shlex

import numpy as np
import onnx
import pytest

import reducer
from tests.helpers import all_bytes, needs_openvino, ops, run_script, write
from tests.jobs.decoders import decode, decoder, write_tokenizer

PROMPT = [3, 14, 15, 9]


@pytest.fixture
def prompt(tmp_path):
    np.savez(tmp_path / "prompt.npz", input_ids=[PROMPT])
    return ["--inputs", "prompt.npz"]


def words(logits):
    return " ".join(f"word{token}" for token in logits.argmax(1))


def test_the_first_wrong_step_is_named_with_both_texts(cli, tmp_path):
    good, bad = decoder(tmp_path / "good.onnx"), decoder(tmp_path / "bad.onnx", limit=11)
    write_tokenizer(tmp_path / "words")
    text = " ".join(f"word{token}" for token in PROMPT)
    ran = cli("check", bad, "--against", good, "--generate", 20, "--tokenizer", "words", "--prompt", text, "--json")
    found, truth = json.loads(ran.out), decode(good, PROMPT, 20)
    forced = decode(bad, PROMPT, 20, truth.argmax(1))
    errors = np.sqrt(np.mean((forced - truth) ** 2, 1) / np.mean(truth**2, 1))
    generation = found["generation"]
    assert (ran.status, found["cause"]["kind"], found["failure"]["difference"]["output"]) == (1, "bug", "logits")
    assert (generation["first_wrong_step"], generation["position"]) == (np.argmax(errors > 1e-3) + 1, 12)
    assert generation["errors"] == pytest.approx(errors, rel=1e-2, abs=1e-5)
    assert generation["agreement"] == np.mean(forced.argmax(1) == truth.argmax(1)) < 1
    assert (generation["reference_text"], generation["text"]) == (words(truth), words(decode(bad, PROMPT, 20)))
    assert "^ step 10" in ran.err
    assert cli("check", bad, "--against", good, "--generate", 9, "--tokenizer", "words", "--prompt", text).status == 0


def test_the_wrong_step_is_reduced_and_no_text_is_shared(cli, tmp_path):
    good, bad = decoder(tmp_path / "good.onnx"), decoder(tmp_path / "bad.onnx", limit=11)
    write_tokenizer(tmp_path)
    ran = cli(bad, "--against", good, "--generate", 20, "--prompt", "word31 word41", "-o", "out")
    assert ran.status == 0 and "Step 12 is the first" in ran.out
    assert ops(tmp_path / "out/model.onnx") in (["Min"], ["Min", "Gather"])
    assert run_script(tmp_path / "out").returncode == 1
    assert b"word3" not in all_bytes((tmp_path / "out/repro.zip").read_bytes())
    assert cli("check", "out").status == 1


@pytest.mark.parametrize("runtime", ["ort-cpu", "reference", pytest.param("openvino", marks=needs_openvino)])
def test_a_healthy_decoder_passes_whatever_its_cache_is_called(tmp_path, runtime):
    model = decoder(tmp_path / "model.onnx", names=("arg_3", "arg_4", "cat_7", "cat_2"))
    write_tokenizer(tmp_path)
    result = reducer.check(model, runtime=runtime, generate=6, inputs={"input_ids": [PROMPT]})
    result.assert_passes()
    assert result.outputs[0]["name"] == "logits"
    assert result.generation["reference_text"] == words(decode(decoder(tmp_path / "named.onnx"), PROMPT, 6))


def test_a_cache_that_cannot_be_paired_is_named_by_the_user(cli, tmp_path, prompt):
    model = decoder(tmp_path / "model.onnx", names=("old_a", "old_b", "y_a", "y_b"), out="Relu")
    ran = cli("check", model, "--generate", 4, *prompt)
    assert ran.status == 2 and "'old_a', 'old_b'" in ran.err and "--cache" in ran.err
    assert cli("check", model, "--generate", 4, *prompt, "--cache", "old_*=y_*").status == 0
    assert "no output 'z_a'" in cli("check", model, "--generate", 4, "--cache", "old_*=z_*").err


def test_a_decoder_without_a_cache_is_fed_all_its_tokens(tmp_path):
    graph = """g (int64[1,n] tokens) => (float[1,n,3] scores) <float[3,3] t = {0,1,0, 0,0,1, 1,0,0}, int64 axis = {1}> {
        rows = Gather(t, tokens)
        scores = %s
    }"""
    good, bad = write(tmp_path, graph % "Identity(rows)", "good.onnx"), write(tmp_path, graph % "CumSum(rows, axis)")
    result = reducer.check(bad, against=good, generate=5, inputs={"tokens": [[0]]})
    assert (result.cause["kind"], result.generation["first_wrong_step"]) == ("bug", 2)
    assert shlex.split(result.command, comments=True)[-4:] == ["--inputs", "inputs.npz", "--generate", "5"]


RUNNER = """
import numpy as np, onnxruntime

def run(path, inputs):
    session = onnxruntime.InferenceSession(path)
    if "attention_mask" in inputs and inputs["attention_mask"].shape[1] > 9:
        raise RuntimeError("the buffer holds 9 tokens")
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs)))
"""


def test_a_runtime_that_stops_at_a_late_step(cli, tmp_path, prompt):
    (tmp_path / "runner.py").write_text(RUNNER)
    ran = cli("check", decoder(tmp_path / "model.onnx"), "--runtime", "runner.py", "--generate", 12, *prompt, "--json")
    found = json.loads(ran.out)
    assert ran.status == 1 and "holds 9 tokens" in found["message"]
    assert (found["generation"]["first_wrong_step"], found["generation"]["steps"]) == (10 - len(PROMPT) + 1, 6)


def test_the_generation_ends_where_the_model_has_no_more_positions(tmp_path):
    result = reducer.check(decoder(tmp_path / "model.onnx"), generate=60, inputs={"input_ids": [PROMPT]})
    assert result.passed and result.generation["steps"] == 40 - len(PROMPT) + 1
    assert any("ended early" in line for line in result.unchecked)


def test_agreement_counts_over_all_steps(cli, tmp_path, prompt):
    good = decoder(tmp_path / "good.onnx")
    flags = ["--transform", "quantize-dynamic:reduce_range=1", "--generate", 36, *prompt, "--json"]
    agreement = json.loads(cli("check", good, *flags).out)["generation"]["agreement"]
    assert 0.8 < agreement < 1
    assert cli("check", good, *flags, "--metric", "agree:0.8").status == 0
    ran = cli("check", good, *flags, "--metric", "agree:1")
    assert (ran.status, json.loads(ran.out)["cause"]["kind"]) == (1, "rounding")


def test_an_overflow_at_a_late_step_is_found_and_mended(cli, tmp_path, prompt):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    positions = np.random.default_rng(2).standard_normal((40, 16)) / 4
    positions[9:, 0] = 400
    head = "sq = Mul(hidden, hidden) ms = ReduceMean<axes = [2]>(sq) r = Sqrt(ms) "
    head += "n = Div(hidden, r) logits = MatMul(n, wo)"
    good = decoder(tmp_path / "good.onnx", head=head, positions=positions, wq=np.zeros((16, 16)))
    onnx.save(convert_float_to_float16(onnx.load(good)), tmp_path / "half.onnx")
    flags = ["half.onnx", "--against", good, "--generate", 12, *prompt]
    found = json.loads(cli("check", *flags, "--json").out)
    assert (found["cause"]["kind"], found["generation"]["position"]) == ("overflow", 9)
    ran = cli("workaround", *flags, "-o", "out")
    assert ran.status == 0 and "Verified" in ran.out
    truth = decode(good, PROMPT, 12)
    assert decode(tmp_path / "out/workaround.onnx", PROMPT, 12, truth.argmax(1)) == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--prompt", "hello"], "--prompt is for --generate"),
        (["--generate", 0], "--generate must be a positive"),
        (["--generate", 2, "--prompt", "hello"], "--prompt needs --tokenizer"),
        (["--generate", 2, "--tokenizer", "lost.json"], "cannot read lost.json"),
        (["--generate", 2, "--until", "build"], "does not go with --until"),
        (["--generate", 2, "--encoder", "model.onnx"], "takes no encoder's output"),
    ],
)
def test_bad_options_are_named(cli, tmp_path, flags, said):
    ran = cli("check", decoder(tmp_path / "model.onnx"), *flags)
    assert ran.status == 2 and said in ran.err


def test_a_model_that_is_no_decoder_is_refused(cli, tmp_path):
    ran = cli("check", write(tmp_path, "g (float[2] x) => (float[2] y) { y = Relu(x) }"), "--generate", 2)
    assert ran.status == 2 and "needs a decoder that takes tokens" in ran.err


def test_an_encoder_beside_the_decoder_takes_the_prompt(tmp_path):
    table = "float[4,4] t = {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1}"
    encoder = f"g (int64[1,n] input_ids) => (float[1,n,4] states) <{table}> {{ states = Gather(t, input_ids) }}"
    graph = f"""g (int64[1,n] input_ids, float[1,m,4] encoder_hidden_states) => (float[1,n,4] logits) <{table}> {{
        last = Gather(t, input_ids)
        heard = ReduceMax<axes = [1]>(encoder_hidden_states)
        faint = Softsign(last)
        logits = Sub(heard, faint)
    }}"""
    write(tmp_path, encoder, "encoder_model.onnx")
    write_tokenizer(tmp_path)
    (tmp_path / "config.json").write_text('{"decoder_start_token_id": 1}')
    result = reducer.check(write(tmp_path, graph, "decoder_model.onnx"), generate=4, prompt="word1 word3")
    assert result.passed and result.generation["text"] == "word3 word1 word3 word1"
