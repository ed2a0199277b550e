"""The buried corpus on this checkout and on an earlier commit, in turn: `python -m benchmarks.releases COMMIT`."""

from __future__ import annotations

import argparse
import compileall
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import contenders, subjects, tables

_CHECKOUT = Path(__file__).resolve().parent.parent
_LIMIT = 90.0


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.releases", description=__doc__)
    parser.add_argument("commit", help="only the cases that it has are run")
    parser.add_argument("--match", default="", help="only the cases whose name holds this text")
    arguments = parser.parse_args()
    rows, totals = [], [0.0, 0.0]
    with tempfile.TemporaryDirectory() as name:
        earlier, folder = _export(arguments.commit, Path(name)), Path(name, "subject")
        for source in (_CHECKOUT, earlier):
            compileall.compile_dir(source / "reducer", quiet=1)  # As pip does for an installed package.
        for subject in subjects.corpus():
            if arguments.match not in subject.name or not (earlier / "corpus/cases" / subject.name).exists():
                continue
            subject.prepare(folder)
            scores = [contenders.ours(subject, folder, _LIMIT, source=source) for source in (_CHECKOUT, earlier)]
            shutil.rmtree(folder)
            cells = [(s.nodes, s.bytes, s.same, s.checks, s.trouble or f"{s.seconds:.2f}") for s in scores]
            rows.append([subject.name, *(f"{now} / {then}" for now, then in zip(*cells, strict=True))])
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
            if not any(score.trouble for score in scores):
                totals = [total + score.seconds for total, score in zip(totals, scores, strict=True)]
    print(tables.table(["Case", "Nodes", "Bytes", "Same failure", "Checks", "Seconds"], rows))
    if totals[1]:
        print(
            f"\nWhere both finished: {totals[0]:.0f} s and {totals[1]:.0f} s, a ratio of {totals[0] / totals[1]:.2f}."
        )


def _export(commit: str, scratch: Path) -> Path:
    archive = scratch / "earlier.tar"
    subprocess.run(["git", "-C", _CHECKOUT, "archive", "-o", archive, commit], check=True)
    shutil.unpack_archive(archive, scratch / "earlier")
    return scratch / "earlier"


if __name__ == "__main__":
    main()
