"""Reductions that the user's own command judges."""

import sys

import onnx
import pytest

from corpus import hosts
from tests.helpers import chain, needing, ops, run_script, write


def test_three_far_apart_nodes(cli, tmp_path):
    model = hosts.branchy(300, 17).model
    activations = [node for node in model.graph.node if node.op_type in ("Tanh", "Sin", "Softsign")]
    for at, op in ((1, "Erf"), (len(activations) // 2, "Atan"), (-2, "Cosh")):
        activations[at].op_type = op
    onnx.save(model, tmp_path / "model.onnx")
    ran = cli("model.onnx", "-o", "out", "--check", *needing("Erf", "Atan", "Cosh"))
    assert ran.status == 0, ran
    assert ops(tmp_path / "out/model.onnx") == ["Erf", "Atan", "Cosh"]
    assert run_script(tmp_path / "out").returncode == 1


def test_the_same_jobs_give_the_same_result(cli, tmp_path):
    model = write(tmp_path, chain(50, {3: "Erf", 20: "Sin", 21: "Erf", 44: "Sin"}))
    for out in ("a", "b"):
        assert cli(model, "-o", out, "-j", "3", "--check", *needing("Erf", "Sin")).status == 0
    assert sorted(ops(tmp_path / "a/model.onnx")) == ["Erf", "Sin"]
    for name in ("model.onnx", "inputs.npz"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_the_check_gets_inputs_and_its_own_breakage_is_another_failure(cli, tmp_path):
    (tmp_path / "check.py").write_text(
        "import sys, zipfile\n"
        "model = open(sys.argv[1], 'rb').read()\n"
        "assert all(name.endswith('.npy') for name in zipfile.ZipFile(sys.argv[2]).namelist())\n"
        "model.index(b'Sin')\n"  # Raises ValueError, which exits 1 too.
        "sys.exit(b'Erf' in model)\n"
    )
    model = write(tmp_path, chain(6, {1: "Erf", 4: "Sin"}))
    assert cli(model, "-o", "out", "--check", sys.executable, "-S", "check.py", "{}", "{inputs}").status == 0
    assert ops(tmp_path / "out/model.onnx") == ["Erf", "Sin"]


def test_filters_pick_the_failure(cli, tmp_path):
    model = write(tmp_path, chain(6, {1: "Erf", 4: "Sin"}))
    check = ["--check", "sh", "-c", 'grep -qa Sin "$0" && echo bad sine; exit 1', "{}"]
    assert cli(model, "-o", "out", "--fail-regex", "bad s.ne", *check).status == 0
    assert ops(tmp_path / "out/model.onnx") == ["Sin"]
    assert cli(model, "-o", "other", "--fail-code", "9", *check).status == 3


def test_a_check_written_for_polygraphy(cli, tmp_path):
    (tmp_path / "check.sh").write_text("! grep -qa Erf polygraphy_debug.onnx")
    assert cli(write(tmp_path, chain(6, {2: "Erf"})), "-o", "out", "--check", "sh check.sh").status == 0
    assert ops(tmp_path / "out/model.onnx") == ["Erf"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["check.sh", "model.onnx", "out"]
    assert run_script(tmp_path / "out").returncode == 1


def test_large_candidates_share_one_copy_of_the_weights(cli, tmp_path):
    model = hosts.branchy(40, 17, width=1024).model
    next(node for node in model.graph.node if node.op_type == "Mul").op_type = "Max"
    onnx.save(model, tmp_path / "model.onnx")
    script = 'du -cb "$0" "$(dirname "$0")"/*.weights | tail -1 >> sizes; ! grep -qa Max "$0"'
    assert cli("model.onnx", "-o", "out", "--check", "sh", "-c", script, "{}").status == 0
    sizes = [int(line.split()[0]) for line in (tmp_path / "sizes").read_text().splitlines()]
    assert model.ByteSize() * 0.9 < sizes[0] and max(sizes) < model.ByteSize() + (17 << 20)
    assert ops(tmp_path / "out/model.onnx") == ["Max"]


@pytest.mark.parametrize("fail", ["raise ValueError", "sys.exit"])
def test_a_check_is_held_to_its_message(cli, tmp_path, fail):
    """It fails for another reason on any model without a Sin, and so on the trivial one."""
    (tmp_path / "check.py").write_text(
        "import sys\n"
        "model = open(sys.argv[1], 'rb').read()\n"
        f"if b'Sin' not in model: {fail}('the secret layer is missing')\n"
        f"if b'Erf' in model: {fail}(f'the secret result of {{sys.argv[1]}} is off by {{len(model)}}')\n"
    )
    model = write(tmp_path, chain(6, {1: "Erf", 4: "Sin"}))
    ran = cli(model, "-o", "out", "--check", sys.executable, "-S", "check.py", "{}")
    assert ran.status == 0, ran
    assert ops(tmp_path / "out/model.onnx") == ["Erf", "Sin"]
    assert "secret" not in (tmp_path / "out/report.json").read_text()
