import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from onnx import numpy_helper

from reducer.base.errors import ReducerError
from reducer.session.samples import load_cases
from reducer.session.settings import Settings
from tests.helpers import noise, parse, write

PAIR = 'g (float[N,2] "x:0", int64[1] k) => (float[N,2] y) { y = Abs("x:0") }'
X, K = noise(3, 2), np.array([7])


@pytest.fixture
def read(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def samples(graph=PAIR, **settings):
        cases = load_cases(parse(graph), Settings(**settings), None, store)
        return [[feed.array().tolist() for feed in case.feeds.values()] for case in cases]

    return samples


def test_raw_and_npy_files_by_name(read, tmp_path):
    X.tofile("données x.dat")
    np.save("k.npy", K.astype(np.int32))
    assert read(inputs="'x:0':données x.dat,k:k.npy") == read(inputs="x:données x.dat,k:k.npy") == [[X.tolist(), [7]]]
    assert read("g (float[3,2] x) => (float[3,2] y) { y = Abs(x) }", inputs="données x.dat") == [[X.tolist()]]


def test_test_data_sets_in_numeric_order(read, tmp_path):
    for number in (10, 2):
        folder = tmp_path / f"data/test_data_set_{number}"
        folder.mkdir(parents=True)
        for at, array in enumerate((X, K * number)):
            (folder / f"input_{at}.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())
    assert [sample[1] for sample in read(inputs="data")] == [[14], [70]]


def test_json_that_polygraphy_wrote(read, tmp_path):
    pytest.importorskip("polygraphy", reason="needs the rtx or trt extra")
    (tmp_path / "loader.py").write_text(
        "import numpy as np\ndef load_data():\n    for n in (1, 2):\n"
        "        yield {'x:0': np.full((n, 2), 0.5, np.float32), 'k': np.array([n])}\n"
    )
    command = ["run", write(tmp_path, PAIR), "--onnxrt", "--data-loader-script", "loader.py"]
    program = "import sys; from polygraphy.tools._main import main; sys.exit(main())"
    subprocess.run(
        [sys.executable, "-c", program, *command, "--save-inputs", "in.json", "--save-outputs", "out.json"], check=True
    )
    wanted = [[[[0.5, 0.5]] * n, [n]] for n in (1, 2)]
    assert read(inputs="in.json") == read(data_loader_script="loader.py") == wanted
    text = json.dumps(json.loads((tmp_path / "in.json").read_text()), indent=1)
    (tmp_path / "windows.json").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert read(inputs="windows.json") == wanted
    assert read("g (float[N,2] y) => (float[N,2] z) { z = Abs(y) }", inputs="out.json") == [[s[0]] for s in wanted]


def test_ranges_and_the_values_of_a_shape_tensor(read):
    [[x, k]] = read(val_range=["[5,6]", "k:[40,40]"], shapes="x:4x2")
    assert np.shape(x) == (4, 2) and 5 <= np.min(x) <= np.max(x) <= 6 and k == [40]
    assert read(min_shapes="k:2", opt_shapes="k:3", max_shapes="k:9")[0][1] == [3]


class Bomb:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inputs": "x:0:x.bin,k:k.bin"}, r"4 bytes, but 'k' \(int64\[1\]\) needs 8; that is half"),
        ({"inputs": "x:0:k.bin,k:k.bin"}, "a multiple of 8"),
        ({"inputs": "z:x.bin"}, "no input 'z'"),
        ({"inputs": "k:gone.bin"}, "gone.bin: No such file"),
        ({"inputs": "x.bin"}, "holds one array, but the model has 2"),
        ({"inputs": "bomb.pkl"}, "never loaded"),
        ({"inputs": "bomb.npz"}, "allow_pickle"),
        ({"inputs": "good.npz", "min_shapes": "x:4x2", "max_shapes": "x:8x2"}, r"cover its value \[3,2\]"),
        ({"shapes": "x:99999999999x2"}, "the limit is 4 GiB"),
        ({"val_range": ["3,1"]}, "not a range"),
        ({"data_loader_script": "broken.py"}, "failed: ZeroDivisionError"),
    ],
)
def test_bad_inputs_are_named(settings, message, read, tmp_path):
    X.tofile("x.bin")
    K.astype(np.int32).tofile("k.bin")
    (tmp_path / "bomb.pkl").write_bytes(pickle.dumps(Bomb()))
    (tmp_path / "broken.py").write_text("def load_data():\n    yield 1 / 0\n")
    np.savez("bomb.npz", x=np.array([Bomb()]), k=K)
    np.savez("good.npz", x=X, k=K)
    with pytest.raises(ReducerError, match=message):
        read(**settings)
    assert not (tmp_path / "unpickled").exists()
