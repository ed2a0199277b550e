"""The reducer as its users meet it: `check` on the command line."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Answer:
    verdict: str  # It is `pass`, a cause's kind, `cannot-tell`, `no-cause`, or `no-answer` where no JSON came.
    exit_status: int
    seconds: float
    why: str
    outputs: list[dict[str, Any]]


@dataclass(frozen=True)
class Product:
    checkout: Path

    def _words(self, arguments: Sequence[object]) -> list[str]:
        return [sys.executable, "-m", "reducer", "check", *map(str, arguments), "--json"]

    def command(self, arguments: Sequence[object]) -> str:
        checkout = shlex.quote(str(self.checkout))
        return f"cd {checkout} && PYTHONPATH={checkout} {shlex.join(self._words(arguments))}"

    def check(self, arguments: Sequence[object]) -> Answer:
        """Paths among the arguments must be absolute, since the command runs in the checkout."""
        path = os.pathsep.join(filter(None, [str(self.checkout), os.environ.get("PYTHONPATH")]))
        variables, started = {**os.environ, "PYTHONPATH": path}, time.monotonic()
        child = subprocess.run(self._words(arguments), cwd=self.checkout, env=variables, capture_output=True, text=True)
        status, seconds = child.returncode, round(time.monotonic() - started, 1)
        try:
            found = json.loads(child.stdout)
        except json.JSONDecodeError:
            return Answer("no-answer", status, seconds, " ".join(child.stderr.split())[-400:], [])
        cause = found.get("cause") or {}
        verdict = "pass" if status == 0 else cause.get("kind") or ("no-cause" if status == 1 else "cannot-tell")
        why = [cause.get("summary") or found.get("message") or "", *cause.get("evidence", [])]
        return Answer(verdict, status, seconds, " ".join(" ".join(map(str, why)).split()), found.get("outputs") or [])


def absolute(text: str) -> Path:
    return Path(text).resolve()


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-j", "--jobs", type=int, default=1, metavar="N", help="checks to run at once")
    parser.add_argument(
        "--product",
        type=lambda text: Product(absolute(text)),
        default=Product(Path(__file__).resolve().parent.parent),
        metavar="CHECKOUT",
        help="the checkout whose reducer is tested (default: this one)",
    )
