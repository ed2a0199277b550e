"""Plant mistakes in real models, and count those that `check` catches: `python -m benchmarks.planted ZOO`.

ZOO is made by benchmarks.zoo and benchmarks.variants. Each mistake is measured on plain ONNX Runtime, as the ratio of
its effect to the honest error of its precision, and then given to the reducer's command line. A sweep appends a JSON
line for each mistake, skips those that its file already has, and ends with the tables for all that the filters select.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import effects, mistakes, plain, plan, product, skewed
from benchmarks.plain import Arrays
from benchmarks.plan import Mistake
from benchmarks.planted_report import CLEAR, Row, report
from benchmarks.variants import CHEAP
from benchmarks.zoo import save_feed


@dataclass(frozen=True)
class Baseline:
    feed: Arrays
    truth: Arrays  # The outputs of the fp32 original.
    unplanted: Arrays
    error: Arrays  # The honest error, with every fp16 tensor really rounded.
    plain_error: Arrays  # The honest error as the CPU provider runs the file, which is smaller for fp16.
    facts: dict[str, Any]


@cache
def baseline(folder: Path, precision: str) -> Baseline:
    feed, model = plain.load_feed(folder / "inputs.npz"), folder / f"{precision}.onnx"
    if "attention_mask" in feed:  # The last quarter becomes padding, or an ignored mask would change nothing.
        feed["attention_mask"][:, -(feed["attention_mask"].shape[1] // 4) :] = 0
    truth, unplanted = plain.run(folder / "fp32.onnx", feed), plain.run(model, feed)
    honest = plain.run(model, feed, optimised=True) if precision == "fp32" else unplanted
    rounded = plain.run(plain.really_rounded(onnx.load(model)), feed) if precision == "fp16" else honest
    error, plain_error = effects.difference(rounded, truth), effects.difference(honest, truth)
    facts = {
        "error": effects.relative(error, truth),
        "plain_error": effects.relative(plain_error, truth),
        "cosine_passes": effects.cosine_passes(honest, truth),
        "polygraphy_passes": effects.polygraphy_passes(honest, truth),
    }
    return Baseline(feed, truth, unplanted, error, plain_error, facts)


def write(zoo: Path, mistake: Mistake, folder: Path) -> tuple[list[object], onnx.ModelProto]:
    """Write a mistake's files. Give the arguments of `check`, and a model that computes what the mistake does."""
    source, inputs = zoo / mistake.model / f"{mistake.precision}.onnx", folder / "inputs.npz"
    save_feed(baseline(source.parent, mistake.precision).feed, inputs)
    model = onnx.load(source)
    if mistake.kind == "kernel":
        constants = f'OPERATOR, FACTOR = "{mistake.site}", {1 + mistake.size}'
        text = re.sub(r"(?m)^OPERATOR, FACTOR = .*$", constants, Path(skewed.__file__).read_text())
        (folder / "runtime.py").write_text(text)
        skewed.skew(model, mistake.site, 1 + mistake.size)
        return [source, "--runtime", folder / "runtime.py", "--inputs", inputs], model
    mistakes.plant(model, mistake.kind, mistake.site, mistake.size, mistake.seed)
    onnx.save(model, folder / "converted.onnx")
    return [folder / "converted.onnx", "--against", source.with_name("fp32.onnx"), "--inputs", inputs], model


@np.errstate(invalid="ignore", over="ignore")
def measure(zoo: Path, mistake: Mistake, model: onnx.ModelProto) -> Row:
    base = baseline(zoo / mistake.model, mistake.precision)
    outputs = plain.run(model, base.feed)
    effect = effects.difference(outputs, base.unplanted)
    ratio, where = effects.ratio(effect, base.error, base.truth)
    # A runtime is compared with another on the same file, and a converted model with its original.
    expected = base.unplanted if mistake.kind == "kernel" else base.truth
    return {
        "ratio": ratio,
        "where": where,
        "plain_ratio": effects.ratio(effect, base.plain_error, base.truth)[0],
        "effect": effects.relative(effect, base.truth),
        "honest": base.facts,
        "cosine_passes": effects.cosine_passes(outputs, expected),
        "polygraphy_passes": effects.polygraphy_passes(outputs, expected),
    }


def attempt(zoo: Path, mistake: Mistake, judge: product.Product | None) -> Row:
    with tempfile.TemporaryDirectory(prefix="planted-") as folder:
        arguments, model = write(zoo, mistake, Path(folder))
        row = asdict(mistake) | measure(zoo, mistake, model)
        del model
        return row | (asdict(judge.check(arguments)) if judge else {"verdict": None})


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("zoo", type=product.absolute, metavar="ZOO")
    add("-o", "--results", type=Path, metavar="FILE", help="the JSON lines (default: ZOO/planted-SEED.jsonl)")
    add("--seed", type=int, default=0, metavar="N", help="another seed gives other places and sizes")
    add("--model", nargs="+", default=CHEAP, metavar="NAME", help=f"default: {' '.join(CHEAP)}")
    add("--precision", nargs="+", default=list(plan.SIZES), choices=list(plan.SIZES))
    add("--kind", nargs="+", default=plan.KINDS, choices=plan.KINDS)
    add("--id", nargs="+", default=["*"], metavar="ID", help="* stands for any text")
    add("--plain-fp16", action="store_true", help="report against the honest error of fp16 without real rounding")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--again", action="store_true", help="check mistakes that have a line, too; the last line counts")
    mode("--missed", action="store_true", help="check again only the clear mistakes that did not get bug")
    mode("--measure", action="store_true", help="measure the mistakes, and do not run the reducer")
    mode("--report", action="store_true", help="print the tables of the lines so far")
    mode("--write", type=product.absolute, metavar="DIR", help="write each mistake to DIR/ID, and print its command")
    product.add_options(parser)
    options = parser.parse_args()
    options.results = options.results or options.zoo / f"planted-{options.seed}.jsonl"
    return options


def select(options: argparse.Namespace) -> list[Mistake]:
    """Only the models that an id can name are loaded."""
    stems = [re.split(r"[*?[]", pattern)[0] for pattern in options.id]
    chosen: list[Mistake] = []
    for model in options.model:
        for precision in options.precision:
            if not any(f"{model}-{precision}-".startswith(x) or x.startswith(f"{model}-{precision}-") for x in stems):
                continue
            if not (path := options.zoo / model / f"{precision}.onnx").exists():
                sys.exit(f"{path} is missing; make it with benchmarks.zoo and benchmarks.variants")
            chosen += plan.draw(options.zoo, model, precision, options.seed)
    return [x for x in chosen if x.kind in options.kind and any(fnmatch(x.id, pattern) for pattern in options.id)]


def recorded(results: Path, chosen: list[Mistake]) -> dict[str, Row]:
    """The last line of each chosen mistake. One that only shares its id, as under another seed, does not count."""
    fields = {mistake.id: asdict(mistake) for mistake in chosen}
    rows = map(json.loads, results.read_text().splitlines() if results.exists() else [])
    return {row["id"]: row for row in rows if row["id"] in fields and row | fields[row["id"]] == row}


def due(row: Row | None, options: argparse.Namespace) -> bool:
    if options.missed:
        return row is not None and row[ratio_field(options)] >= CLEAR and row["verdict"] != "bug"
    return row is None or options.again or (row["verdict"] is None and not options.measure)


def ratio_field(options: argparse.Namespace) -> str:
    return "plain_ratio" if options.plain_fp16 else "ratio"


def sweep(pending: list[Mistake], options: argparse.Namespace) -> None:
    judge = None if options.measure else options.product
    pool = ThreadPoolExecutor(options.jobs)
    try:
        jobs = [pool.submit(attempt, options.zoo, mistake, judge) for mistake in pending]
        for number, job in enumerate(as_completed(jobs), 1):
            row = job.result()
            with options.results.open("a") as file:
                print(json.dumps(row), file=file)
            answer = f": {row['verdict']} in {row['seconds']} s" if judge else ""
            sizes = f"size {row['size']:g}, ratio {row[ratio_field(options)]:.3g}"
            print(f"{number}/{len(jobs)} {row['id']}, {sizes}{answer}", file=sys.stderr, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)


def main() -> None:
    options = parse()
    if not (chosen := select(options)):
        sys.exit("the filters select no mistake")
    if options.write:
        for mistake in chosen:
            (folder := options.write / mistake.id).mkdir(parents=True, exist_ok=True)
            arguments, model = write(options.zoo, mistake, folder)
            print(json.dumps(asdict(mistake) | measure(options.zoo, mistake, model)))
            print(options.product.command(arguments))
        return
    if not options.report:
        done = recorded(options.results, chosen)
        sweep([mistake for mistake in chosen if due(done.get(mistake.id), options)], options)
    rows = list(recorded(options.results, chosen).values())
    print(f"{sum(row['verdict'] is not None for row in rows)} of {len(chosen)} mistakes have a verdict.\n")
    print(*report(rows, ratio_field(options)), sep="\n")


if __name__ == "__main__":
    main()
