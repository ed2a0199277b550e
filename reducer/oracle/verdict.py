"""What a check means for the search, and the line that `-v` prints for it."""

from __future__ import annotations

import logging

from reducer.base.enums import StrEnum
from reducer.base.failure import Stage
from reducer.base.units import format_bytes, plural
from reducer.graph.case import Case
from reducer.subjects.observation import Observation

_log = logging.getLogger(__name__)


class Verdict(StrEnum):
    SAME = "same failure"
    PASSES = "passes"
    DIFFERENT = "different failure"
    INVALID = "invalid candidate"
    INCONCLUSIVE = "inconclusive"


def logs_checks() -> bool:
    return _log.isEnabledFor(logging.INFO)


def log_check(what: str, case: Case, verdict: object, seen: Observation | None) -> None:
    if not logs_checks():
        return
    seen = seen or Observation()
    parts = {str(stage): seen.stages[stage] for stage in Stage if stage in seen.stages and stage is not Stage.WORKER}
    if (rest := seen.seconds - sum(parts.values())) >= 0.0005:
        parts["other"] = rest
    times = ", ".join(f"{name} {seconds:.3f} s" for name, seconds in parts.items()) or "not run"
    _log.info(
        "%s | %s, %s | %s | %s", what, plural(case.size.nodes, "node"), format_bytes(case.size.bytes), verdict, times
    )
