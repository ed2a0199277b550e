"""Operators written in terms of others, for a runtime that refuses them."""

from __future__ import annotations

from reducer.jobs.workaround.rewrites import fused, mathematics, quantised
from reducer.jobs.workaround.rewrites.writer import Rewrite

# By domain and operator.
LIBRARY: dict[tuple[str, str], Rewrite] = {**quantised.REWRITES, **fused.REWRITES, **mathematics.REWRITES}
