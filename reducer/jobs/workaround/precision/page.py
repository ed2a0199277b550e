"""The plots and the table, as `report.html`. They hold the user's names, so they are written after any zip."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from importlib import resources
from pathlib import Path

from reducer.bundle.edited import without_stamp, write_stamped
from reducer.bundle.report import REPORT
from reducer.bundle.templating import render
from reducer.jobs.workaround.precision import wording
from reducer.jobs.workaround.report import Precision, WorkaroundReport
from reducer.judge.metric import Metric

_MARK = "<!-- precision -->"
_LEFT, _RIGHT, _TOP, _BOTTOM = 78.0, 532.0, 14.0, 204.0
_MOST_DECADES = 6
_SPARE_ROWS = 15


def write_page(folder: Path, report: WorkaroundReport) -> None:
    """Below a bundle's own page, if there is one. A command that makes a new zip first writes that page anew."""
    path, found = folder / "report.html", report["precision"]
    bundled = path.exists() and (folder / REPORT).exists()
    whole = without_stamp(path.read_text(encoding="utf-8", errors="replace")) if bundled else ""
    above = whole.partition(_MARK)[0].removesuffix("</html>\n")
    setting = report["setting"] or (report["together"]["setting"] if "together" in report else None)
    text = render(
        "precision.html.j2",
        above=above,
        mark=_MARK,
        style=resources.files("reducer.bundle").joinpath("templates/page.css").read_text(encoding="utf-8"),
        found=found,
        headline=wording.headline(found),
        facts=wording.facts(report),
        code=setting["code"] if setting else [],
        head=wording.HEAD,
        rows=wording.table(found, _SPARE_ROWS),
        box=(_LEFT, _TOP, _RIGHT, _BOTTOM),
        errors=_errors(found),
        curve=_curve(found),
    )
    write_stamped(path, text)


def _errors(found: Precision) -> dict[str, object]:
    rows = sorted(found["ranking"], key=lambda row: row["position"])
    height, decades = _logarithmic(row[key] for row in rows for key in ("local", "inherited"))
    across = _linear(len(rows) - 1)
    return {
        "ticks": [(height(value), f"{100 * value:g}%") for value in decades],
        "last": len(rows),
        "line": " ".join(f"{across(at)},{height(row['inherited'])}" for at, row in enumerate(rows)),
        "dots": sorted(((across(at), height(r["local"]), r) for at, r in enumerate(rows)), key=lambda d: d[2]["kept"]),
    }


def _curve(found: Precision) -> dict[str, object]:
    """The loss has a logarithmic scale, and is labelled with the metric's own figures."""
    metric = Metric.parse(found["metric"]) if found["metric"] else None
    allowed = metric.loss(metric.bar) if metric else 1.0
    losses = [
        None if each["excess"] is None else each["excess"] * allowed if allowed else max(each["excess"] - 1, 0)
        for _, each in found["curve"]
    ]
    height, decades = _logarithmic([allowed, *filter(None, losses)], least=allowed / 100)
    across, last = _linear(found["curve"][-1][0]), found["curve"][-1][0]

    def upright(loss: float | None) -> float:
        return _BOTTOM if loss is None else round(_TOP + _BOTTOM - height(loss), 1)

    def label(loss: float) -> str:
        if metric is None:
            return f"{math.sqrt(loss):.2g} times"
        return f"{-10 * math.log10(loss) + 0:.0f} dB" if metric.name == "psnr" else f"{1 - loss:.12g}"

    points = [
        (across(count), upright(loss), count, loss is None, wording.shown(each, found["metric"]))
        for (count, each), loss in zip(found["curve"], losses, strict=True)
    ]
    return {
        "ticks": [(upright(value), label(value)) for value in decades],
        "last": last,
        "line": " ".join(f"{x},{y}" for x, y, *_ in points),
        "dots": points,
        "goal": upright(allowed),
        "chosen": across(found["kept"]),
    }


def _linear(last: int) -> Callable[[int], float]:
    return lambda at: round(_LEFT + 6 + (_RIGHT - _LEFT - 12) * at / max(last, 1), 1)


def _logarithmic(values: Iterable[float], least: float = 0.0) -> tuple[Callable[[float], float], list[float]]:
    """A value's height, and the powers of ten that are labelled. What is off the scale lies on its edge."""
    powers = [math.log10(max(value, least)) for value in values if value > 0] or [-1.0, 0.0]
    high = math.ceil(max(powers))
    low = min(max(math.floor(min(powers)), high - _MOST_DECADES), high - 1)
    low = min(low, math.floor(math.log10(least)) + 1) if least else low

    def height(value: float) -> float:
        power = min(max(math.log10(value), low), high) if value > 0 else low
        return round(_BOTTOM - (_BOTTOM - _TOP) * (power - low) / (high - low), 1)

    return height, [10.0**power for power in range(high, low - 1, -math.ceil((high - low) / _MOST_DECADES))]
