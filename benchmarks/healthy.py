"""Check the honest models of the zoo, of which none may get `bug`: `python -m benchmarks.healthy FOLDER RUNTIME`.

Each file is checked alone, and each converted one also against its fp32 original. RUNTIME is any value of `--runtime`,
or `default` to name none. A NAME is a model or MODEL/FILE, and * stands for any text, as in '*/topk.*'.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from benchmarks import product
from benchmarks.variants import original
from corpus import judge

_PROVIDERS = {"default": {}, "ort-cpu": {}, "ort-cuda": {"provider": "CUDAExecutionProvider"}}
_HEAD = ["Model", "File", "Against", "Verdict", "Error", "Allowed", "check, s", "Plain check, s", "Ratio", "Why"]


def plain_seconds(model: Path, runtime: str) -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as facts:
        json.dump({"runtime": "onnxruntime", "options": _PROVIDERS[runtime]}, facts)
        facts.flush()
        started = time.monotonic()
        judge.outcome(facts.name, model, model.with_name("inputs.npz"))
        return time.monotonic() - started


def check(model: Path, against: Path | None, options: argparse.Namespace) -> dict[str, Any]:
    arguments = [model, "--inputs", model.with_name("inputs.npz")]
    arguments += ["--against", against] if against else []
    arguments += ["--runtime", options.runtime] if options.runtime != "default" else []
    timed = options.runtime in _PROVIDERS and not options.no_plain and not against
    return {
        "model": model.parent.name,
        "file": model.stem,
        "against": against.stem if against else None,
        "runtime": options.runtime,
        "plain_seconds": plain_seconds(model, options.runtime) if timed else None,
        **asdict(options.product.check(arguments)),
        "command": options.product.command(arguments),
    }


def largest(outputs: list[dict[str, Any]], key: str) -> str:
    values = [output[key] for output in outputs if isinstance(output.get(key), int | float)]
    return f"{max(values):.2g}" if values else "-"


def cells(row: dict[str, Any]) -> list[str]:
    seconds, plain = row["seconds"], row["plain_seconds"]
    return [
        *(row[key] or "-" for key in ("model", "file", "against", "verdict")),
        *(largest(row["outputs"], key) for key in ("error", "allowed")),
        f"{seconds:.1f}",
        *([f"{plain:.1f}", f"{seconds / plain:.1f}"] if plain else ["-", "-"]),
        row["why"][:300].replace("|", "\\|"),
    ]


def select(options: argparse.Namespace) -> list[tuple[Path, Path | None]]:
    chosen: list[tuple[Path, Path | None]] = []
    for model in sorted(options.folder.glob("*/*.onnx")):
        names = model.parent.name, f"{model.parent.name}/{model.stem}"
        wanted = any(fnmatch(name, pattern) for name in names for pattern in options.names or ["*"])
        if wanted and not any(fnmatch(name, pattern) for name in names for pattern in options.skip):
            chosen += [(model, None)] if options.only != "against" else []
            chosen += [(model, original(model))] if options.only != "alone" and original(model) != model else []
    return chosen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("folder", type=product.absolute, metavar="FOLDER")
    add("runtime", metavar="RUNTIME")
    add("names", nargs="*", metavar="NAME", help="default: all")
    add("--skip", action="append", default=[], metavar="NAME", help="leave these out; may be repeated")
    add("--only", choices=["alone", "against"], help="make only one of the two checks")
    add("--no-plain", action="store_true", help="do not time a plain check, which only ONNX Runtime has")
    add("-o", "--results", type=Path, metavar="FILE", help="also append a JSON line for each row, with its command")
    product.add_options(parser)
    options = parser.parse_intermixed_args()
    if not (chosen := select(options)):
        parser.error("the filters select no model")
    print("|", " | ".join(_HEAD), "|\n|" + " --- |" * len(_HEAD), flush=True)
    verdicts: Counter[str] = Counter()
    pool = ThreadPoolExecutor(options.jobs)
    try:
        for job in as_completed([pool.submit(check, model, against, options) for model, against in chosen]):
            row = job.result()
            verdicts[row["verdict"]] += 1
            print("|", " | ".join(cells(row)), "|", flush=True)
            if options.results:
                with options.results.open("a") as file:
                    print(json.dumps(row), file=file)
    finally:
        pool.shutdown(cancel_futures=True)
    print(f"\n{len(chosen)} checks:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return int(verdicts["bug"] > 0)


if __name__ == "__main__":
    sys.exit(main())
