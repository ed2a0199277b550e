"""The sentences and the table that the terminal and the page share."""

from __future__ import annotations

import math

from reducer.base.units import format_bytes, percent, plural
from reducer.jobs.workaround.report import Precision, Quality, Step, WorkaroundReport
from reducer.judge.metric import Metric

HEAD = ("", "Operator", "Local error", "Inherited", "Alone costs", "Peak", "Node")


def shown(quality: Quality, metric: str | None) -> str:
    if quality["excess"] is None:
        return "NaN, Inf or a wrong shape"
    if metric and quality["score"] is not None:
        return Metric.parse(metric).shown(quality["score"])
    return f"an error of {math.sqrt(quality['excess']):.3g} times the acceptable one"


def headline(found: Precision) -> str:
    goal = found["metric"] or "the default quality"
    share = "all that were narrow" if found.get("all_undone") else percent(found["kept"] / found["of"])
    return f"{found['kept']:,} of {plural(found['of'], 'node')} ({share}), to meet {goal}"


def facts(report: WorkaroundReport) -> list[tuple[str, str]]:
    found = report["precision"]
    change = report["model"] or report["setting"] or report["together"]["model"]

    def at_worst(quality: Quality, which: str = "") -> str:
        count = quality["samples"]
        where = f", at worst over {plural(count, 'sample')}" if count > 1 else " on 1 sample" if which else ""
        return f"{shown(quality, found['metric'])}{where}{which}"

    model = report["together"]["model"] if "together" in report else report["model"]
    steps = model.get("steps", []) if model else []
    rows = [*(("Also changed", _with_count(step)) for step in steps[:-1]), ("Before", at_worst(found["before"]))]
    rows.append(("After", at_worst(found["chosen"], " that the search used" if found["unseen"] else "")))
    if found["unseen"]:
        rows.append(("Unseen", at_worst(found["unseen"], " that it did not use")))
    if found.get("all_undone"):
        rows.append(("Caution", f"no {found['all_undone']} is left: every narrow node is put back"))
    if found["taken_in"]:
        rows.append(("Caution", f"{plural(found['taken_in'], 'held-back sample')} missed at first; others may too"))
    if found["bytes_before"] != found["bytes_after"]:
        rows.append(("Size", f"from {format_bytes(found['bytes_before'])} to {format_bytes(found['bytes_after'])}"))
    if (before := report["original_seconds"]) and (after := change["seconds"]):
        rows.append(("Run time", f"from {1000 * before:,.4g} ms to {1000 * after:,.4g} ms"))
    fewest = f"without any one of these nodes, the model misses{' or barely meets' * (found['margin'] < 1)} the goal"
    fewest += ", or an overflow shows in its outputs" * found.get("overflows", False)
    rows.append(
        (
            "Fewest",
            fewest
            if found["minimal"]
            else "fewer nodes may be enough. To look for them, add --trim or a larger --time-budget",
        )
    )
    return rows


def _with_count(step: Step) -> str:
    return f"for {plural(len(step['nodes']), 'node')}, {step['change']}" if step["nodes"] else step["change"]


def table(found: Precision, spare: int) -> list[tuple[str, ...]]:
    """The kept nodes, and so many of the next. Each is in the order of the ranking."""
    rows = found["ranking"][: sum(row["kept"] for row in found["ranking"]) + spare]
    return [
        (
            "keep" if row["kept"] else "",
            row["op"],
            percent(row["local"]),
            percent(row["inherited"]),
            "" if row["effect"] is None else percent(row["effect"]),
            f"{row['peak']:.3g}{' overflows' * row['overflows']}",
            row["name"],
        )
        for row in rows
    ]
