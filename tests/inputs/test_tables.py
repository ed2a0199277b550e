"""Tables as people save them give the clean file's values, or a message that names the line."""

import json

import numpy as np
import pytest
from onnx import helper

from reducer.base.errors import ReducerError
from reducer.inputs.files import Reader
from tests.helpers import needs_ort, write

CLEAN = "0.5,-1.25,3\n4,1234.5,-6e-2\n"
VALUES = [[0.5, -1.25, 3], [4, 1234.5, -0.06]]


def read(tmp_path, content, dims=("n", 3)):
    (tmp_path / "x.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Reader({"x": helper.make_tensor_value_info("x", 1, dims)}, {}).samples(tmp_path / "x.csv")[0]["x"].tolist()


def test_one_row_under_numbered_names_is_split(tmp_path):
    assert read(tmp_path, "f0,f1,f2\n0.5,1.5,2.5\n") == [[0.5, 1.5, 2.5]]


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.replace(",", separator) for separator in (";", "\t", " ", ", ", " | ")),
        CLEAN.replace(",", ";").replace(".", ","),
        '"0.5","-1.25","3"\r\n"4","1234.5","-6e-2"',
        CLEAN.replace("\n", ",\n") + ",,,\n   \n",
        f"a,b,c\n{CLEAN}",
        f"Sensor data\nExported,2026\n\nx1,x2,x3\n{CLEAN}",
        f"sep=,\n# A comment\n{CLEAN}",
        ",a,b,c\n0,0.5,-1.25,3\n1,4,1234.5,-6e-2\n",
        ",0,1,2\n0,0.5,-1.25,3\n1,4,1234.5,-6e-2\n",
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
    ],
)
def test_an_ordinary_form_reads_as_the_clean_file(content, tmp_path):
    assert read(tmp_path, content) == VALUES


def test_the_numbers_that_pandas_gives_the_columns_are_left_out_where_the_shape_tells(tmp_path):
    assert read(tmp_path, f"0,1,2\n{CLEAN}", (2, 3)) == VALUES
    assert read(tmp_path, f"0,1,2\n{CLEAN}", (3, 3)) == [[0, 1, 2], *VALUES]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.5", "#DIV/0!"), "line 1, column 1: '#DIV/0!'"),
        (f"NA,NA,NA\n{CLEAN}", "line 1, column 1: 'NA'"),
        (CLEAN.replace("1234.5", ""), "line 2, column 2: the cell is empty"),
        (CLEAN.replace("1234.5", '"1,234.5"'), "line 2, column 2: '1,234.5'"),
        ("1;2,500;3\n4;5;6\n", "line 1: the comma in '2,500' may mark decimals or thousands"),
        (f"{CLEAN}{CLEAN}1,2\n", "line 5: there are 2 numbers"),
        (f"{CLEAN}Total,1,2\n", "line 3, column 1"),
        (f"0,1,2\n{CLEAN}", "header that pandas writes"),
    ],
)
def test_a_doubtful_cell_is_named(content, message, tmp_path):
    with pytest.raises(ReducerError, match=message):
        read(tmp_path, content)


@needs_ort
def test_a_matrix_stands_for_the_maps_of_a_zipmap_and_an_unused_key_is_named(cli, tmp_path):
    graph = """g (float[2,2] x) => (seq(map(int64, float)) y) {
        p = Abs(x)  y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 3]> (p) }"""
    model, x = write(tmp_path, graph, domains=', "ai.onnx.ml": 3'), np.float32([[0.1, -0.9], [0.7, 0.3]])
    np.savez(tmp_path / "in.npz", x=x)
    for matrix, status in ((np.abs(x), 0), (np.abs(x)[:, ::-1], 1)):
        np.savez(tmp_path / "y.npz", y=matrix, lables=[3, 7])
        ran = cli("check", model, "--inputs", "in.npz", "--expected", "y.npz", "--json")
        assert ran.status == status and "'lables', which is not used" in ran.err, json.loads(ran.out)
    np.savetxt(tmp_path / "y.csv", np.abs(x), delimiter=",", header="seven,three", comments="")
    assert cli("check", model, "--inputs", "in.npz", "--expected", "y.csv").status == 0
