"""A file is read as what it is, or is refused with a message."""

import base64
import gzip
import io
import json
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from reducer.base.errors import ReducerError
from reducer.session.samples import load_cases
from reducer.session.settings import Settings
from tests.helpers import parse, write

X = np.arange(4, dtype=np.float32)
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 123\n"


def identity(declared):
    return f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def proto(array, name=""):
    return numpy_helper.from_array(np.asarray(array), name).SerializeToString()


@pytest.fixture
def notes():
    return []


@pytest.fixture
def read(store, tmp_path, monkeypatch, notes):
    monkeypatch.chdir(tmp_path)

    def feeds(graph, inputs, files, **settings):
        for name, data in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(data)
        [case] = load_cases(parse(graph), Settings(inputs=inputs, **settings), None, store, notes.append)
        return {name: feed.array().tolist() for name, feed in case.feeds.items()}

    return feeds


FORMS = {
    "x.npy": saved(np.save, X),
    "x.npz": saved(np.savez, x=X),
    "x.pb": proto(X, "x"),
    "x.json": json.dumps({"x": X.tolist()}).encode(),
    "x.bin": X.tobytes(),
    "x.txt": saved(np.savetxt, X),
    "x.csv": b"\xef\xbb\xbf0, 1,2,3\r\n",
    "x.tsv": b"0\t1\t2\t3\n",
    "x.dat": saved(np.savetxt, X),
    "x.data": saved(np.savez, x=X),
    "x": b"0 1 2 3\n",
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("source", ["in", "in/{}", "x:in/{}"])
def test_every_form_of_a_tensor_gives_its_values(name, source, read):
    assert read(identity("float[N]"), source.format(name), {f"in/{name}": FORMS[name]}) == {"x": [0, 1, 2, 3]}


def test_the_exact_file_of_several_is_read(read, notes):
    files = {"in/x.npy": FORMS["x.npy"], "in/x.txt": b"9 9 9 9", "in/x.png": b"\x89PNG\r\n\x1a\n"}
    assert read(identity("float[N]"), "in", files) == {"x": [0, 1, 2, 3]}
    assert "x.txt" in notes[0] and "x.png" in notes[1]


def test_a_file_of_no_known_format_is_raw_only_when_named(read):
    files = {"in/x.f32": X.tobytes()}
    assert read(identity("float[N]"), "x:in/x.f32", files) == {"x": [0, 1, 2, 3]}
    for source in ("in", "in/x.f32"):
        with pytest.raises(ReducerError, match="it holds raw bytes"):
            read(identity("float[N]"), source, files)


@pytest.mark.parametrize(
    ("declared", "array"),
    [
        ("uint8[8]", np.frombuffer(b"1 2 3 4\n", np.uint8)),
        ("float16[N]", np.full(40, 0.1, np.float16)),
        ("int32[N]", np.array([0x0280, 0x4B50], np.int32)),
    ],
)
def test_raw_bytes_that_resemble_another_format_stay_raw(declared, array, read):
    assert read(identity(declared), "x:x.bin", {"x.bin": array.tobytes()}) == {"x": array.tolist()}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        *((name, LFS, "Git LFS pointer") for name in ("x.bin", "x.npy", "x.pb", "x.txt", "x")),
        ("x.bin", b"<!DOCTYPE html> ", "web page"),
        ("x.bin", b"\x89PNG\r\n\x1a\n", "image"),
        ("x.bin", b"Entry not found\n", "line 1 has only text"),
        ("x.gz", gzip.compress(X.tobytes(), mtime=0), "compressed"),
        ("x", pickle.dumps(X), "never loaded"),
        ("x.txt", b"0,5\n1,5\n", "2 by 2 numbers"),
        ("x.txt", b"", "no numbers"),
        ("x.npy", X.tobytes(), "does not start as an .npy"),
        ("x.npy", FORMS["x.npy"].replace(b"}", b"("), "x.npy: its header is damaged|x.npy: Cannot parse header"),
        ("x.npy", FORMS["x.npy"].replace(b"(4,)", b"(2,)"), "longer than its header"),
        ("x.npz", saved(np.savez, a=X, b=X), "no array 'x'; it has a, b"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_never_fed_as_bytes(name, data, message, read):
    with pytest.raises(ReducerError, match=message):
        read(identity("uint8[N]"), f"x:{name}", {name: data})


def test_text_keeps_its_rows_and_its_integers(read):
    table = np.arange(6).reshape(2, 3)
    files = {"x.txt": saved(np.savetxt, table)}
    assert read(identity("int64[N,M]"), "x.txt", files)["x"] == table.tolist()
    assert read(identity("float[1,N,3]"), "x.txt", files)["x"] == [table.tolist()]
    assert read(identity("float[N,M,3]"), "x.txt", files, shapes="N=2")["x"] == table[:, None].tolist()
    assert read(identity("int64[1]"), "x.txt", {"x.txt": b"9007199254740993"})["x"] == [2**53 + 1]
    for declared, data, message in (("float[3,2]", files["x.txt"], "2 by 3"), ("int32[N]", b"0.5", "do not fit")):
        with pytest.raises(ReducerError, match=message):
            read(identity(declared), "x.txt", {"x.txt": data})


SUB = "g (float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }"


def data_set(*names):
    return {f"set/input_{at}.pb": proto(np.float32([at]), name) for at, name in enumerate(names)}


@pytest.mark.parametrize(
    ("names", "a", "b", "noted"),
    [
        (("b", "a", "extra"), 1, 0, "input_2.pb (named 'extra') is no input"),
        (("extra", "b", "a"), 2, 1, "input_0.pb (named 'extra') is no input"),
        (("b:0", "a"), 1, 0, ""),
        (("", "b"), 0, 1, ""),
        (("", "", ""), 0, 1, "input_2.pb is no input"),
        (("p", "q"), 0, 1, "(named 'p') was taken for 'a', by its position"),
    ],
)
def test_tensors_are_bound_by_their_names(names, a, b, noted, read, notes):
    assert read(SUB, "set", data_set(*names)) == {"a": [a], "b": [b]}
    assert noted in notes[0] if noted else not notes


@pytest.mark.parametrize(
    ("names", "message"),
    [(("a", "other"), "no array for the input 'b'"), (("b", ""), "input 'a'"), (("a", "a:0"), "both hold")],
)
def test_a_position_never_overrules_a_name(names, message, read):
    with pytest.raises(ReducerError, match=message):
        read(SUB, "set", data_set(*names))


def test_byte_strings_are_utf8(read):
    words, graph = ["héllo", "日本"], identity("string[2]")
    encoded = [word.encode() for word in words]
    assert read(graph, "x.npz", {"x.npz": saved(np.savez, x=np.array(encoded))}) == {"x": words}
    assert read(graph, {"x": np.array(encoded, object)}, {}) == {"x": words}
    for bad, message in (([b"\xff", b"a"], "not UTF-8"), (["\ud800", "a"], "not UTF-8"), ([None, "a"], "not all")):
        with pytest.raises(ReducerError, match=message):
            read(graph, {"x": bad}, {})


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        at = rng.randrange(len(data) + 1)
        new = rng.choice(
            (b"", rng.randbytes(1), rng.randbytes(4), bytes([rng.choice(b"0123456789-(){}[]',:\"\nUSOVMce")]))
        )
        data[at : at + rng.choice((0, 1, 1, 1, 4, len(data)))] = new
    return bytes(data)


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("x.npy"), data)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("declared", ["float[N]", "int64[4]", "bfloat16[N]", "string[N]"])
def test_a_mutated_file_gives_a_result_or_a_clear_error(declared, store, tmp_path):
    rng, model = random.Random(declared), parse(identity(declared))
    array = np.array(["a", "é", "bc", "d"]) if "string" in declared else X
    npy = saved(np.save, array)
    polygraphy = [{"x": {"array": base64.b64encode(npy).decode(), "polygraphy_class": "ndarray"}}]
    seeds = [
        *FORMS.items(),
        ("x.npy", npy),
        ("x.npy", saved(np.save, np.char.encode(array.astype(str)))),
        ("x.npz", saved(np.savez_compressed, x=array)),
        ("x.json", json.dumps(polygraphy).encode()),
        ("input_0.pb", proto(array.astype(object) if "string" in declared else array, "x")),
    ]
    results = 0
    for number in range(800):
        name, data = rng.choice(seeds)
        # A zip's checksum would stop most damage before it reached numpy.
        name, data = ("x.npz", zipped(mutated(npy, rng))) if number % 8 == 0 else (name, mutated(data, rng))
        (folder := tmp_path / str(number)).mkdir()
        (folder / name).write_bytes(data)
        source = rng.choice((folder, folder / name, f"x:{folder / name}"))
        try:
            results += len(load_cases(model, Settings(inputs=source), None, store, lambda _: None))
        except ReducerError as error:
            assert str(folder) in str(error) or "'x'" in str(error)
    assert 10 < results < 790


def test_the_extra_file_is_named_to_the_user(cli, tmp_path, caplog):
    (tmp_path / "set").mkdir()
    for name, data in data_set("b", "a", "extra").items():
        (tmp_path / name).write_bytes(data)
    ran = cli("check", write(tmp_path, SUB), "--inputs", "set")
    assert ran.status == 0 and "input_2.pb" in ran.out + caplog.text


def test_a_header_of_column_numbers_is_not_read_as_data(read):
    files = {"x.csv": b"0,1,2\n7,8,9\n"}
    with pytest.raises(ReducerError, match="header"):
        read(identity("int64[N,M]"), "x.csv", files)
    assert read(identity("int64[N,M]"), "x.csv", files, shapes="x:2x3")["x"] == [[0, 1, 2], [7, 8, 9]]
