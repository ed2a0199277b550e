"""The user's paths and names reach a bundle through messages too. None may stay there."""

import json
import sys
import zipfile

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reducer.base.failure import Failure, Kind, Stage
from reducer.bundle.privacy.own_code import OwnCode
from reducer.bundle.privacy.scrub import Scrubber
from reducer.cli.main import main
from tests.helpers import all_bytes, needs_ort, parse, run_script, write

# Each holds the mark zq, in any case.
PATHS = [
    "/home/zquser/chips/table.bin", "'/data/zq project (old)/a.bin'", "/Users/Mary Zqann/x.cfg", "~/zqwork/k",
    r"C:\Users\zquser\k.dll", r"C:\Users\Ann Zqlee\My Chips\k.bin", r"'C:\\Users\\zquser\\k.bin'", "D:/zqwork/k.bin",
    r"\\zqserver\share\k.bin", "../zqchip/k", "kernels/zqchip/k.bin", "file:///srv/zqteam/k",
    "/proj/zqchip/src/op.cc:12", 'File "/opt/zqchip/lower.py", line 3', r"E:\zqbuild\core\op.cpp:7",
    "zqdoe@zqcorp.example", "s3://zqbucket/k",
]  # fmt: skip
NAMES = ["zq_lower()", "in zq_fuse_all", "ZqChip", "ZQUSER", "zqchip.lower", "'zqpass'", "zq::Kernel::Run", "zqfold(x)"]
NAMES += ["src/core/zqpool.cc:77", "https://zqcorp.example/wiki"]
FILLERS = ["cannot open", "failed:", "while loading", "[Errno 2]", "("]
MODEL = """<ir_version: 9, opset_import: ["" : 18], producer_name: "zqtool", doc_string: "zqdoc">
zqgraph (float[zqbatch,4] zqin) => (float[4,zqbatch] zqout) <float[4] zqweight = {1.5,2.5,3.5,4.5}>
{ ["/zqnet/add"] zqsum = Add(zqin, zqweight)  ["/zqnet/turn"] zqout = Transpose(zqsum) }"""
CODE = """import sys, warnings, onnx
class ZqError(Exception): pass
def zqlower(model):
    if any(node.op_type == "Transpose" for node in model.graph.node):
        print({message!r}, __file__, file=sys.stderr)
        warnings.warn({message!r})
        raise ZqError({message!r} + " zqlower() at " + __file__ + ":5 on " + model.graph.node[-1].name)
def run(path, inputs):
    zqlower(model := onnx.load(path))
    outputs = __import__("onnxruntime").InferenceSession(path).run(None, inputs)
    return dict(zip([y.name for y in model.graph.output], outputs))
def transform(model):
    return zqlower(model) or model
if __name__ == "__main__":
    zqlower(onnx.load(sys.argv[1]))
"""
messages = st.lists(st.tuples(st.sampled_from(FILLERS), st.sampled_from(PATHS + NAMES)), min_size=2, max_size=4).map(
    lambda pairs: ", ".join(map(" ".join, pairs))
)


@settings(max_examples=200)
@given(messages)
def test_a_message_of_the_users_code_loses_every_path_and_name(message):
    scrubbed = Scrubber([], OwnCode(writes_messages=True)).failure(
        Failure(Kind.ERROR, Stage.RUN, "ZqError", None, message)
    )
    assert "zq" not in (scrubbed.code + scrubbed.message).lower()
    assert all(words in scrubbed.message for words in FILLERS if words in message and words != "(")


@pytest.mark.parametrize("path", PATHS)
def test_any_runtimes_message_loses_its_paths(path):
    assert "zq" not in Scrubber([]).text(f"cannot open {path}, so it stops").lower()


@pytest.mark.parametrize(
    "text",
    [
        "/onnxruntime_src/onnxruntime/core/providers/cpu/math/matmul.cc:12 failed",
        "input/output 3/4 of [N,C/2] see https://github.com/onnx/onnx/blob/main/README.md",
        "node /head/Pick and GemmTransposeFusion",
    ],
)
def test_what_is_public_stays(text):
    assert Scrubber([], shown=["/head/Pick"]).text(text) == text


@needs_ort
@pytest.mark.parametrize("role", ["--runtime", "--transform", "--check"])
@settings(max_examples=2)
@given(message=messages)
def test_no_marked_string_reaches_the_zip(role, message, tmp_path_factory):
    folder = tmp_path_factory.mktemp("zqteam") / "zq chips"
    folder.mkdir()
    (code := folder / "zqcode.py").write_text(CODE.format(message=message))
    onnx.save(onnx.parser.parse_model(MODEL), model := folder / "zqmodel.onnx")
    flags = [role, *([sys.executable, str(code), "{}"] if role == "--check" else [str(code)])]
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("USER", "LOGNAME"):
            patch.setenv(variable, "zquser")
        out = folder / "zqout"
        assert main([str(model), "-o", str(out), *flags]) == 0
        assert main(["check", str(out), *flags]) == 1  # The masked message is still known again.
        assert role == "--check" or (main(["explain", str(out), *flags]) == 0 and run_script(out).returncode == 1)
    with zipfile.ZipFile(out / "repro.zip") as archive:
        texts = [archive.read(name) for name in archive.namelist() if not name.endswith(".npz")]
    assert not [line for text in texts for line in text.lower().splitlines() if b"zq" in line and len(line) < 2000]
    assert "zq" not in (out / "ISSUE.md").read_text().lower().partition("base64")[0]


def test_the_final_search_finds_a_path_that_was_not_masked(cli, tmp_path):
    model = write(tmp_path, "g (float[4,4] x, float[4] w) => (float[4] y) { t = Transpose(x)  y = MatMul(t, w) }")
    assert cli(model, "-o", "out", "--scrub").status == 0
    with (tmp_path / "out/repro.py").open("a") as script:
        script.write(f"# Run it in {tmp_path}.\n")
    assert "A search of the files found" in cli("explain", "out").out and not (tmp_path / "out/repro.zip").exists()


@needs_ort
def test_attributes_of_a_custom_operator_go_unless_the_failure_needs_them(cli, tmp_path):
    graph = 'g (float[3] x) => (float[3] y) { y = com.example.Op <key = "ZQsecret", gain = 731.2345> (x) }'
    assert cli(write(tmp_path, graph, domains=', "com.example": 1'), "-o", "out").status == 0
    assert not onnx.load(tmp_path / "out/model.onnx").graph.node[0].attribute
    needs_key = ["sh", "-c", '! grep -qa key "$0"', "{}"]
    assert cli("model.onnx", "-o", "named", "--check", *needs_key).status == 0
    assert [entry.name for entry in onnx.load(tmp_path / "named/model.onnx").graph.node[0].attribute] == ["key"]
    assert b"ZQsecret" not in all_bytes((tmp_path / "named/repro.zip").read_bytes())


@needs_ort
def test_a_campaigns_index_does_not_name_the_model_and_an_old_one_resumes(cli, tmp_path):
    onnx.save(parse("g (float[4] x) => (float[4] y) { t = Sin(x)  y = Abs(t) }"), tmp_path / "zqmodel.onnx")
    command = ["fuzz", "--runtime", "ort-cpu", "--from", "zqmodel.onnx", "--models", "2", "-o", "out"]
    assert cli(*command).status == 0
    index = json.loads((tmp_path / "out/index.json").read_text())
    (tmp_path / "out/index.json").write_text(
        json.dumps({**index, "campaign": {**index["campaign"], "--from": "zqmodel.onnx"}})
    )
    with (tmp_path / "out/index.md").open("a") as notes:
        notes.write("My notes.\n")
    assert "resuming" in cli(*command).out
    texts = [path.read_text() for path in (tmp_path / "out").glob("index*")]
    assert not any("zqmodel" in text for text in texts) and any("My notes." in text for text in texts)
