"""Rules of the architecture that import-linter cannot state."""

import ast
import re

from tests.helpers import ROOT

PACKAGE = ROOT / "reducer"


def test_only_backends_and_the_command_line_name_a_runtime():
    named = re.compile(
        r"tensor-?rt|onnx ?runtime|openvino|\b(ort|trt|rtx|trtexec|myelin)\b|\b(ort|trt)_", re.IGNORECASE
    )
    files = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".j2")]
    others = [path for path in files if path.relative_to(PACKAGE).parts[0] not in ("backends", "cli")]
    assert len(others) > 100 and [str(path) for path in others if named.search(path.read_text())] == []


def test_the_top_holds_at_most_four_modules():
    assert len(list(PACKAGE.glob("*.py"))) <= 4


def test_the_workers_side_is_python_38_and_needs_nothing_of_ours_installed():
    queue = [
        *PACKAGE.glob("sandbox/worker/*.py"),
        *PACKAGE.glob("backends/*/driver.py"),
        *PACKAGE.rglob("*_program.py"),
    ]
    for path in queue:
        reached = [folder / "__init__.py" for folder in path.parents if PACKAGE in folder.parents]
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.ImportFrom) and node.level and node.module:
                reached.append(path.parents[node.level - 1].joinpath(*node.module.split(".")).with_suffix(".py"))
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                assert not re.search(r"\b(reducer|psutil|msgspec|filelock|rich)\b", ast.unparse(node)), path
        queue += [other for other in reached if other not in queue]
