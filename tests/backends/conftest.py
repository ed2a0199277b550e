import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    pytest.importorskip("polygraphy", reason="needs the rtx or trt extra")
    (tmp_path / "site").mkdir()
    shutil.copy(Path(__file__).with_name("fake_tensorrt.py"), tmp_path / "site/tensorrt.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
