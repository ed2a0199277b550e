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
