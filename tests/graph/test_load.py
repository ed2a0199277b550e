import os

import numpy as np
import onnx
import pytest

from corpus import hosts
from corpus.known import all_known
from reducer.backends.tensorrt.backend import CLASSIC
from reducer.base.errors import ReducerError
from reducer.graph import limits
from reducer.graph.case import Case
from reducer.graph.load import load_model
from reducer.graph.save import WeightsFile, self_contained, write_model
from tests.helpers import chain, parse, write


@pytest.fixture
def model():
    return hosts.branchy(20, 17).model


def save_external(model, folder):
    folder.mkdir(exist_ok=True)
    copy = onnx.load_from_string(model.SerializeToString())
    onnx.save(copy, folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return folder / "m.onnx"


@pytest.mark.parametrize("known", all_known(), ids=lambda known: known.name)
def test_a_model_is_written_back_unchanged(known, store):
    assert self_contained(Case.of(load_model(known.model(), store))) == known.model()


def test_weights_stay_in_the_users_file(model, store, tmp_path):
    onnx.save(model, tmp_path / "m.onnx")
    case = Case.of(load_model(tmp_path / "m.onnx", store))
    assert len(case.wire) < case.weight / 2
    assert not list((tmp_path / "store").iterdir())
    assert self_contained(case) == model


def test_external_data_behind_hub_cache_links(model, store, tmp_path):
    blobs, snapshot = save_external(model, tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for name, blob in (("m.onnx", "1"), ("m.data", "2")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    assert self_contained(Case.of(load_model(snapshot / "m.onnx", store))) == model


def test_a_weights_file_copies_each_weight_once(model, store, tmp_path):
    case, weights = Case.of(load_model(model, store)), WeightsFile(tmp_path / "weights")
    for name in ("a.onnx", "b.onnx"):
        write_model(case, tmp_path / name, weights, inline_limit=0)
    assert weights.path.stat().st_size == case.weight
    for mine, theirs in zip(onnx.load(tmp_path / "b.onnx").graph.initializer, model.graph.initializer, strict=True):
        assert np.array_equal(onnx.numpy_helper.to_array(mine), onnx.numpy_helper.to_array(theirs))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-500]), "truncated"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "LFS pointer"),
        (lambda path: path.write_bytes(b"ftrt" + bytes(99)), "TensorRT engine"),
        (lambda path: path.write_bytes(b"PK\3\4archive/data.pkl"), "PyTorch"),
        (lambda path: path.write_bytes(b"\x80\x02cos\nsystem"), "never loaded"),
        (
            lambda path: path.with_suffix(".data").symlink_to(
                path.with_suffix(".data").rename(path.parent.with_name("x"))
            ),
            "link",
        ),
        (lambda path: path.with_suffix(".data").unlink(), "m.data, which holds the weights"),
        (
            lambda path: path.with_suffix(".data").write_text("version https://git-lfs.github.com/spec/v1\n"),
            "m.data, .* is a Git LFS pointer",
        ),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"m.data", b"m.d\xe9ta")), "is not UTF-8"),
        (lambda path: path.with_suffix(".data").write_bytes(b"1"), "m.data is truncated"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"m.data", b"../m.d")), "outside the model's folder"),
    ],
)
def test_a_bad_file_is_named(damage, message, model, store, tmp_path):
    path = save_external(model, tmp_path / "model")
    damage(path)
    with pytest.raises(ReducerError, match=message):
        load_model(path, store, CLASSIC.file_formats)


@pytest.mark.parametrize("suffix", [".json", ".textproto", ".pbtxt"])
def test_the_formats_that_onnx_prints(suffix, model, store, tmp_path):
    onnx.save(model, path := tmp_path / f"m{suffix}")
    text = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert self_contained(Case.of(load_model(path, store))) == model
    for damaged in (text[: len(text) // 2] + b'"', b"[1]", b"\xff\xfe{"):
        path.write_bytes(damaged)
        with pytest.raises(ReducerError, match="is not a model in onnx's"):
            load_model(path, store)


@pytest.mark.parametrize("external", [False, True])
def test_a_path_that_is_not_utf8_is_named(external, model, store, tmp_path):
    path = save_external(model, tmp_path / "plain")
    if not external:
        onnx.save(model, path)
    folder = path.parent.rename(tmp_path / os.fsdecode(b"caf\xe9"))
    with pytest.raises(ReducerError, match=r"caf\\xe9/m\.\w+ is not UTF-8"):
        load_model(folder / "m.onnx", store)


def test_an_output_folder_that_is_not_utf8_is_named(cli, tmp_path):
    ran = cli(write(tmp_path, chain(2)), "-o", os.fsdecode(b"caf\xe9"))
    assert ran.status == 2 and "is not UTF-8" in ran.err and "with -o" in ran.err


def test_limits(store, tmp_path, monkeypatch):
    body = "y = Abs(x)"
    for _ in range(3000):
        body = f"y = If(c) <then_branch = t () => (float y) {{ {body} }}>"
    (tmp_path / "deep.onnxtxt").write_text(f"<ir_version: 8> g (bool c, float x) => (float y) {{ {body} }}")
    with pytest.raises(ReducerError, match="more than 24 deep"):
        load_model(tmp_path / "deep.onnxtxt", store)
    huge = parse(chain(3))
    huge.graph.initializer.add(name="w", data_type=1, dims=[1 << 30, 1 << 30])
    with pytest.raises(ReducerError, match=r"'w' is declared .* the limit is 64 GiB"):
        load_model(huge, store)
    monkeypatch.setattr(limits, "MOST_NODES", 2)
    with pytest.raises(ReducerError, match="more than 2 nodes"):
        load_model(parse(chain(3)), store)
