"""Check each export script in a folder against its case.json, and reduce those with a bug.

    python -m benchmarks.exports FOLDER [PATTERN] [--reduce] [--workaround]

Each case is a folder with export.py and a case.json that holds its `kind` and the `line`s that may be named.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def timed(folder: Path, *words: str) -> tuple[int, Any, float]:
    began = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "reducer", *words, "--json"], capture_output=True, text=True, cwd=folder
    )
    (folder / f"{words[0]}.log").write_text(done.stderr)
    return done.returncode, json.loads(done.stdout or "{}"), time.monotonic() - began


def attempt(case: Path, home: Path, reduces: bool, works_around: bool) -> str:
    """Print a line on the case, and return whether it got its cause and its line."""
    wanted, folder = json.loads((case / "case.json").read_text()), shutil.copytree(case, home / case.name)
    status, found, seconds = timed(folder, "check", "export.py")
    cause = found.get("cause") or {"kind": "error" if status else "none"}
    line = cause.get("source", {}).get("line")
    ending = "right" if cause["kind"] == wanted["kind"] and line in (wanted["line"] or [None]) else "WRONG"
    said = f"{case.name:<26} {ending} {cause['kind']:<12} line {line!s:<4} {seconds:3.0f} s"
    if reduces and cause["kind"] == "bug":
        status, found, seconds = timed(folder, "reduce", "export.py", "-o", "out")
        shows = subprocess.run([sys.executable, "out/repro.py"], capture_output=True, cwd=folder).returncode == 1
        operators, left = (found.get("export") or {}).get("operators"), len(found.get("privacy", {}).get("values", ()))
        said += (
            f"  repro in {seconds:3.0f} s: {operators}{'' if shows else ' DOES NOT FAIL'}{', with values' * bool(left)}"
        )
    if works_around and wanted["kind"] != "none":
        status, found, seconds = timed(folder, "workaround", "export.py", "-o", "out")
        said += f"  workaround in {seconds:3.0f} s: {(found.get('model') or {}).get('change', found.get('message'))}"
    print(said, flush=True)
    return ending


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--reduce", action="store_true")
    parser.add_argument("--workaround", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new folder for the results")
    given = parser.parse_args()
    cases = sorted(
        path.parent for path in given.folder.glob("*/case.json") if re.search(given.pattern, path.parent.name)
    )
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        home = given.keep or Path(scratch)
        endings = Counter(pool.map(lambda case: attempt(case, home, given.reduce, given.workaround), cases))
    print(f"{endings['right']} of {len(cases)} get their cause and their line.")


if __name__ == "__main__":
    main()
