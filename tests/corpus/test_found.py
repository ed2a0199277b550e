"""Each bug under corpus/found is valid, still fails as recorded, and has a right value that a witness gives."""

import json
import re
import subprocess
import sys
from collections import Counter
from importlib import metadata
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

from corpus.findings import FOUND, IN_BROWSER, Outcome, all_found, from_text, to_text
from tests.helpers import needs_browser

ROOT = FOUND.parents[1]
ENTRIES = all_found()


def installed(release):
    package, _, version = release.partition("==")
    try:
        return metadata.version(package) == version
    except metadata.PackageNotFoundError:
        return False


def test_entries_are_valid_and_whole():
    pins = (ROOT / "constraints.txt").read_text().split() + (ROOT / "Makefile").read_text().split()
    assert len(list(FOUND.glob("*/*"))) == 2 * len(ENTRIES)
    for found in ENTRIES:
        model = found.model()
        onnx.checker.check_model(model, full_check=True)
        assert list(found.inputs) == [x.name for x in model.graph.input], found.name
        assert len(found.right.outputs) == len(model.graph.output), found.name
        assert not found.gives.matches(found.right), found.name
        assert found.witness != found.target, found.name
        assert found.release in pins, found.name


def test_rules_cite_versions_that_exist():
    for found in ENTRIES:
        cited = re.findall(r"\b([A-Z]\w+)-(\d+)\b", found.rule)
        assert cited, found.name
        for op, version in cited:
            assert onnx.defs.get_schema(op, int(version)).since_version == int(version), found.name


@pytest.mark.parametrize(
    "target",
    [pytest.param(name, marks=[needs_browser] * (name == IN_BROWSER)) for name in sorted({x.target for x in ENTRIES})],
)
def test_each_bug_still_fails_and_its_witness_is_right(target):
    entries = all_found(target)
    for release in {found.release for found in entries}:
        if target != IN_BROWSER and not installed(release):
            pytest.skip(f"needs {release}")
    for witness in {found.witness for found in entries}:
        if not find_spec(witness.partition("-")[0]):
            pytest.skip(f"needs {witness} as a witness")
    command = [sys.executable, "-m", "corpus.replay", target]
    outcomes = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=600).stdout)
    changed = {
        (found.name, who): outcomes[found.name][who]
        for found in entries
        for who, record in (("target", found.gives), ("witness", found.right))
        if not Outcome(**outcomes[found.name][who]).matches(record)
    }
    assert not changed


def test_the_docs_count_them():
    rows = re.findall(r"^\| `([\w-]+)` \|.*\| (\d+) \|$", (ROOT / "docs/corpus.md").read_text(), re.MULTILINE)
    assert {target: int(count) for target, count in rows} == Counter(found.target for found in ENTRIES)


@pytest.mark.parametrize(
    "array",
    [
        np.array([[0.1, np.nan, -np.inf]], np.float16),
        np.array(2**53 + 1),
        np.zeros((2, 0), bool),
        np.array(["a] b", ""], object),
    ],
)
def test_text_gives_an_array_back(array):
    np.testing.assert_array_equal(from_text(to_text(array)), array, strict=True)


@pytest.mark.parametrize(
    "other",
    [
        Outcome(outputs=["float32[1] [1.1]"]),
        Outcome(outputs=["float32[] [1.0]"]),
        Outcome(outputs=["float16[1] [1.0]"]),
        Outcome(outputs=[]),
        Outcome(error="no"),
        Outcome(crash="SIGSEGV"),
    ],
)
def test_outcomes_differ(other):
    one = Outcome(outputs=["float32[1] [1.0]"])
    assert other.matches(other)
    assert not one.matches(other)
    assert not other.matches(one)
