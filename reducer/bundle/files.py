"""A bundle's JSON files. This module imports nothing heavy, so the command line can read them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from reducer.base.files import write_text

Report = dict[str, Any]
PRIVATE = "private.json"


def write_private(folder: Path, content: Report) -> None:
    write_text(folder / PRIVATE, json.dumps(content, indent=2) + "\n")


def read_private(folder: Path) -> Report:
    return dict(json.loads((folder / PRIVATE).read_bytes()))
