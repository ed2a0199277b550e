"""Results as Markdown tables and as a plot."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reducer.base.units import format_bytes

Row = Mapping[str, Any]  # A subject's name, and a score for each contender.


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (head, ["---"] * len(head), *rows))


def comparison(rows: Sequence[Row]) -> str:
    """Each cell reads "ours / Polygraphy's"."""

    def cells(row: Row) -> list[str]:
        scores = [row[name] for name in ("ours", "polygraphy") if name in row]
        columns = [
            [f"{s['nodes']:,}" if s["nodes"] else "none" for s in scores],
            [format_bytes(s["bytes"]) if s["bytes"] else "-" for s in scores],
            [("yes" if s["same"] else "**no**") if s["nodes"] else "-" for s in scores],
            [str(s["checks"]) for s in scores],
            [f"{s['seconds']:.1f}" for s in scores],
            [format_bytes(s["tree_bytes"]) for s in scores],
            [f"{speedup(row):.1f}" if speedup(row) else "-"],
        ]
        return [row["name"], f"{row['check']['nodes']:,}", *(" / ".join(column) for column in columns)]

    head = ["Model", "From nodes", "To nodes", "Size", "Same failure", "Checks", "Seconds", "Peak memory", "Speed-up"]
    notes = [
        f"- {row['name']}, {name}: `{row[name]['trouble']}`"
        for row in rows
        for name in ("ours", "polygraphy")
        if name in row and row[name]["trouble"]
    ]
    ratios = [ratio for row in rows if (ratio := speedup(row))]
    spread = (
        f"Speed-up where both gave a result: median {statistics.median(ratios):.1f}, "
        f"least {min(ratios):.1f}, most {max(ratios):.1f}."
        if ratios
        else ""
    )
    return "\n\n".join(filter(None, [table(head, map(cells, rows)), spread, "\n".join(notes)]))


def against_one_check(rows: Sequence[Row]) -> str:
    head = ["Model", "One check", "Reduction", "In checks", "Coordinator", "All processes", "In checks' memory", "Zip"]
    return table(
        head,
        (
            [
                row["name"],
                f"{check['seconds']:.1f} s, {format_bytes(check['tree_bytes'])}",
                f"{ours['seconds']:.1f} s",
                f"{ours['seconds'] / check['seconds']:.2f}",
                format_bytes(ours["own_bytes"]),
                format_bytes(ours["tree_bytes"]),
                f"{ours['tree_bytes'] / check['tree_bytes']:.2f}",
                format_bytes(ours["zip_bytes"] or 0),
            ]
            for row in rows
            for check, ours in [(row["check"], row["ours"])]
        ),
    )


def speedup(row: Row) -> float | None:
    if "polygraphy" in row and row["polygraphy"]["nodes"] and row["ours"]["nodes"]:
        return float(row["polygraphy"]["seconds"] / row["ours"]["seconds"])
    return None


def plot(rows: Sequence[Row], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.22 * len(rows)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, key, title in zip(panels, ("nodes", "seconds"), ("Nodes left", "Seconds"), strict=True):
        for name, label, colour, marker in (
            ("polygraphy", "Polygraphy", "#d95f02", "s"),
            ("ours", "onnx-reduce", "#1f6fb2", "."),
        ):
            points = [(row[name][key], at) for at, row in enumerate(rows) if row.get(name, {}).get("nodes")]
            axes.plot([x for x, _ in points], [y for _, y in points], marker, color=colour, label=label, markersize=7)
        axes.set(xscale="log", title=title, ylim=(len(rows) - 0.5, -0.5))
        axes.grid(axis="y", color="#eee")
    panels[0].set_yticks(range(len(rows)), [row["name"] for row in rows], fontsize=8)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "plot"}):
        figure.savefig(path, metadata={"Date": None})
