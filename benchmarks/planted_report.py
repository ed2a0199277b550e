"""The tables of a sweep of planted mistakes, from its JSON lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

Row = dict[str, Any]

CLEAR = 4  # A mistake whose effect is so many times the honest error must be caught.


def _line(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _verdicts(rows: Sequence[Row]) -> list[int]:
    counts = Counter(row["verdict"] for row in rows)
    return [len(rows), counts["pass"], counts["bug"], len(rows) - counts["pass"] - counts["bug"] - counts[None]]


def _table(rows: Sequence[Row], key: str, ratio: str) -> Iterator[str]:
    verdicts = ["Pass", "bug", "Other"]
    head = [key.title(), f"Ratio >= {CLEAR}", *verdicts, "Cosine passes", "Polygraphy passes", "Under", *verdicts]
    yield from (_line(*head), _line(*["---"] * len(head)))
    groups = {name: [row for row in rows if row[key] == name] for name in sorted({row[key] for row in rows})}
    for name, group in {**groups, "All": rows}.items():
        clear, faint = [row for row in group if row[ratio] >= CLEAR], [row for row in group if row[ratio] < CLEAR]
        others = (sum(row[test] for row in clear) for test in ("cosine_passes", "polygraphy_passes"))
        yield _line(name, *_verdicts(clear), *others, *_verdicts(faint))
    yield ""


def _softening_ladders(rows: Sequence[Row], ratio: str) -> Iterator[str]:
    ladders: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row["size"]):
        if row["ladder"] and row["verdict"]:
            ladders.setdefault(row["ladder"], []).append(row)
    softening = {
        name: rungs
        for name, rungs in ladders.items()
        if any(a > b for a, b in pairwise({"pass": 0, "bug": 2}.get(row["verdict"], 1) for row in rungs))
    }
    yield f"Ladders whose verdict gets milder as the mistake grows: {len(softening)} of {len(ladders)}."
    for name, rungs in softening.items():
        yield f"- {name}: " + ", ".join(f"{row['verdict']} at {row['size']:g} ({row[ratio]:.3g}x)" for row in rungs)


def report(rows: Sequence[Row], ratio: str) -> Iterator[str]:
    """`ratio` names the field that sorts the mistakes into the clear and the faint."""
    for key in ("precision", "kind", "model"):
        yield from _table(rows, key, ratio)
    honest = {(row["model"], row["precision"]): row["honest"] for row in rows}
    for test, name in (("cosine_passes", "A cosine of 0.99"), ("polygraphy_passes", "Polygraphy's default tolerance")):
        failed = Counter(precision for (_, precision), facts in honest.items() if not facts[test])
        detail = "".join(f"; {count} in {precision}" for precision, count in failed.items())
        yield f"{name} fails {failed.total()} of {len(honest)} honest models{detail}."
    yield f"Mistakes with no effect on these inputs: {sum(row['effect'] == 0 for row in rows)}."
    yield from _softening_ladders(rows, ratio)
    missed = [row for row in rows if row[ratio] >= CLEAR and row["verdict"] not in ("bug", None)]
    yield f"Mistakes with a ratio of {CLEAR} or more that got another verdict than bug: {len(missed)}."
    yield from (f"- {row['id']}: {row['verdict']} at {row[ratio]:.3g}x. {row['why'][:200]}" for row in missed)
