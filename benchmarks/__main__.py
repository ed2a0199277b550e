"""Measure onnx-reduce beside Polygraphy, and print the tables of docs/benchmarks.md."""

from __future__ import annotations

import argparse
import compileall
import json
import shutil
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import reducer
from benchmarks import contenders, generation, internals, subjects, tables
from reducer.base.units import format_bytes

_SUITES = {
    "corpus": subjects.corpus,
    "real": subjects.real,
    "large": subjects.large,
    "tensorrt": subjects.classic_tensorrt,
}
_DEFAULT = ["corpus", "real", "large", "scaling", "flaky", "generation"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=[*_DEFAULT, "gpu", "tensorrt"], default=_DEFAULT)
    parser.add_argument("--match", default="", help="only the models whose name holds this text")
    parser.add_argument("--alone", action="store_true", help="leave Polygraphy out")
    parser.add_argument(
        "--limit", type=float, default=90, help="seconds for one tool on one model; 8 times that if large"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(Path(reducer.__file__).parent, quiet=1)  # As pip does for an installed package.
    results: dict[str, Any] = {}
    for suite in arguments.suites:
        with tempfile.TemporaryDirectory(dir=arguments.output) as scratch:
            results[suite], text = _run(suite, Path(scratch).resolve(), arguments)
        print(f"## {suite}\n\n{text}\n", flush=True)
        (arguments.output / "results.json").write_text(json.dumps(results, indent=1))
    if not arguments.alone and (rows := [row for suite in _SUITES for row in results.get(suite, ())]):
        tables.plot(rows, arguments.output / "benchmarks.svg")


def _run(suite: str, scratch: Path, arguments: argparse.Namespace) -> tuple[Any, str]:
    limit = arguments.limit * (8 if suite in ("large", "scaling", "tensorrt") else 1)
    if suite == "flaky":
        agreed = internals.flaky_agreements()
        return agreed, f"{agreed} of 20 runs wrote the same model as the steady run."
    if suite == "generation":
        found = generation.quality()
        shares = f"{found['valid']:.1%} pass the checker and run, and {found['finite']:.1%} are finite"
        variants, schemas = generation.quality(6000, 1, variants=True), generation.schema_coverage()
        covered = ", ".join(
            f"{n['all'] - len(n['missing'])} of {n['all']} {kind}" for kind, n in sorted(schemas.items())
        )
        return {**found, "variants": variants, "schemas": schemas}, (
            f"Of 2,000 models, {shares}. One takes {found['milliseconds']:.1f} ms. "
            f"Of 6,000 one-operator variants, {variants['valid']:.1%} pass and run. Variants cover {covered}."
        )
    if suite == "scaling":
        rows, seconds = internals.scaling(scratch, limit), internals.candidate_seconds()
        cells = [
            [
                row["graph"],
                *(
                    f"{row[size]['seconds']:.1f} s, {format_bytes(row[size]['own_bytes'])}"
                    for size in ("small", "large")
                ),
                f"{row['large']['seconds'] / row['small']['seconds']:.1f}",
                max(row["small"]["left"], row["large"]["left"]),
                f"{row['budget']['seconds']:.1f} s",
            ]
            for row in rows
        ]
        head = ["Graph", "3,000 nodes", "30,000 nodes", "Growth in time", "Nodes left", "10,000 nodes, 0.5 s budget"]
        text = tables.table(head, cells)
        return [rows, seconds], f"{text}\n\nOne candidate of a 5,000-node graph: {1000 * seconds:.0f} ms."
    if suite == "gpu":
        rows = _by_jobs(subjects.unet(), scratch / "subject", limit)
    else:
        rows = _compare(
            (s for s in _SUITES[suite]() if arguments.match in s.name), scratch / "subject", limit, arguments.alone
        )
    parts = [
        tables.comparison(rows),
        *([tables.against_one_check(rows)] if suite in ("large", "gpu", "tensorrt") else []),
    ]
    return rows, "\n\n".join(parts)


def _compare(chosen: Iterable[subjects.Subject], folder: Path, limit: float, alone: bool) -> list[dict[str, Any]]:
    rows = []
    for subject in chosen:
        subject.prepare(folder)
        scores = {
            "check": contenders.plain_check(folder, limit),
            "ours": contenders.ours(subject, folder, limit),
        }
        if not alone:
            scores["polygraphy"] = contenders.polygraphy(folder, limit)
        rows.append({"name": subject.name, **{name: asdict(score) for name, score in scores.items()}})
        print(json.dumps(rows[-1]), file=sys.stderr, flush=True)
        shutil.rmtree(folder)
    return rows


def _by_jobs(subject: subjects.Subject, folder: Path, limit: float) -> list[dict[str, Any]]:
    subject.prepare(folder)
    check = asdict(contenders.plain_check(folder, limit))
    return [
        {
            "name": f"{subject.name}, -j {jobs}",
            "check": check,
            "ours": asdict(contenders.ours(subject, folder, limit, "-j", jobs)),
        }
        for jobs in ("1", "2", "4", "8")
    ]


if __name__ == "__main__":
    main()
