"""No command overwrites what the user has typed."""

import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reducer.bundle.edited import merged
from tests.helpers import needs_ort, write

lines = st.lists(st.sampled_from("abcdefg"), max_size=8)


@given(lines, lines, lines)
def test_a_merge_keeps_every_line_that_either_side_added(base, theirs, ours):
    result = merged(*("\n".join(side) for side in (base, theirs, ours))).splitlines()
    assert {*theirs, *ours} - {*base} <= {*result}
    assert base != theirs or result == ours or not ours


@needs_ort
def test_explain_adds_its_table_to_an_edited_issue_and_keeps_an_edited_page(cli, tmp_path):
    model = write(tmp_path, "g (float[4,4] x, float[4] w) => (float[4] y) { t = Transpose(x)  y = MatMul(t, w) }")
    assert cli(model, "-o", "out").status == 0
    issue, page = tmp_path / "out/ISSUE.md", tmp_path / "out/report.html"
    _, *rest = issue.read_text().splitlines()
    issue.write_bytes("\r\n".join(["# My own title", *rest, "We ship on Friday."]).encode("utf-8-sig"))
    page.write_text(page.read_text().replace("</h1>", "</h1>Seen by Ops."))
    for _ in range(2):
        assert cli("explain", "out").status == 0
    text = issue.read_text()
    assert text.startswith("# My own title\n") and text.endswith("We ship on Friday.\n")
    assert text.count("## What triggers it") == 1
    [copy] = (tmp_path / "out").glob("report.edited-*.html")
    assert "Seen by Ops." in copy.read_text() and cli(model, "-o", "out").status == 0


@needs_ort
@pytest.mark.parametrize("flags", [(), ("--scrub",)])
def test_a_path_that_the_user_adds_is_reported_and_leaves_the_zip_once_removed(flags, cli, tmp_path):
    model = write(tmp_path, "g (float[4,4] x, float[4] w) => (float[4] y) { t = Transpose(x)  y = MatMul(t, w) }")
    assert cli(model, "-o", "out", *flags).status == 0
    issue, line = tmp_path / "out/ISSUE.md", f"It is in {model}\n"
    issue.write_text(issue.read_text() + line)
    assert "found these of yours" in cli("explain", "out").out
    assert (tmp_path / "out/repro.zip").exists() is not bool(flags)
    issue.write_text(issue.read_text().replace(line, ""))
    assert "found these of yours" not in cli("explain", "out").out
    with zipfile.ZipFile(tmp_path / "out/repro.zip") as archive:
        assert not any(tmp_path.name.encode() in archive.read(name) for name in archive.namelist())
