"""Files as earlier releases wrote them. A sample here is never changed or removed."""

import json
import shutil
import zipfile
from pathlib import Path

from reducer.search.journal import Journal
from reducer.subjects.observation import Observation
from tests.helpers import needs_ort

HERE = Path(__file__).parent


@needs_ort
def test_bundle_1(cli, tmp_path):
    assert cli("check", HERE / "bundle-1.zip").status == 1
    with zipfile.ZipFile(HERE / "bundle-1.zip") as archive:
        archive.extractall("bundle")
    assert "MatmulTransposeFusion" in cli("explain", "bundle").out


def test_journal_1():
    journal = Journal(HERE / "journal-1.jsonl", "sample")
    assert journal.resumed == 2
    assert Observation.from_json(journal.get("first 1 0 True")["observation"]).failures[0].difference.severity == 500
    assert Observation.from_json(journal.get("run 2 0 run True False")).failures[0].message == "Type Error"


def test_campaign_index_1(cli, tmp_path):
    (tmp_path / "findings").mkdir()
    shutil.copy(HERE / "index-1.json", tmp_path / "findings/index.json")
    ran = cli("fuzz", "--runtime", "ort-cpu", "--ops", "Abs,Neg", "--models", "6", "--json")
    assert "resuming after 4 models" in ran.err and json.loads(ran.out)["models"] == 6


@needs_ort
def test_campaign_index_2(cli, tmp_path):
    (tmp_path / "findings").mkdir()
    shutil.copy(HERE / "index-2.json", tmp_path / "findings/index.json")
    before = json.loads((HERE / "index-2.json").read_text())
    after = json.loads(cli("fuzz", "--runtime", "ort-cpu", "--ops", "Abs,Neg,Det", "--models", "14", "--json").out)
    assert after["models"] == 14 and set(after["features"]) >= set(before["features"])
    assert {note["key"] for note in after["limits"]} >= {note["key"] for note in before["limits"]} != set()


@needs_ort
def test_campaign_1_goes_on_and_does_not_find_its_bug_again(cli, tmp_path):
    with zipfile.ZipFile(HERE / "campaign-1.zip") as archive:
        archive.extractall("findings")
    before = json.loads((tmp_path / "findings/index.json").read_text())
    ran = cli("fuzz", "--runtime", "ort-cpu", "--ops", "Transpose,MatMul", "--models", before["models"] + 160, "--json")
    after = json.loads(ran.out)
    assert after["models"] == before["models"] + 160 and set(after["pairs"]) >= set(before["pairs"])
    wrong = [found for found in after["findings"] if "wrong result" in found["title"]]
    assert wrong == before["findings"] and after["outcomes"]["known"] > before["outcomes"].get("known", 0)
    assert before["findings"][0]["folder"] in (tmp_path / "findings/index.html").read_text()
    assert f"Fails: {before['findings'][0]['folder']}" in cli("check", "findings").out
