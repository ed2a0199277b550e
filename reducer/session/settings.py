"""The user's choices, checked before any work starts."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reducer.base.cores import usable_cores
from reducer.base.errors import ReducerError
from reducer.base.failure import COSTS, ONLY_WHEN_ASKED, Kind, Stage
from reducer.session.options import KINDS, OPTIONS, Options, Source
from reducer.subjects import registry
from reducer.subjects.runtime import Runtime
from reducer.subjects.transform_spec import parse_transform

NO_REFERENCE = "none"
_NO_RUNTIME = "rewrites models, and does not run them; test it with --transform"


def _is_model(against: object) -> bool:
    if not isinstance(against, str):
        return against is not None
    if against == NO_REFERENCE or against.partition(":")[0] in registry.backends() or re.search(r"\.py(:|$)", against):
        return False
    return os.path.lexists(against) or any(mark in against.partition(":")[0] for mark in "./")


@dataclass(frozen=True)
class Settings(Options):
    started: float = field(default_factory=time.monotonic, compare=False)  # The time budget counts from here.

    @classmethod
    def of_user(cls, **given: Any) -> Settings:
        """As they are typed, which is before a transform has moved to `runtime`."""
        if (spec := given.get("runtime")) and Runtime.parse(spec).backend.rewrites:
            raise ReducerError(f"{spec} {_NO_RUNTIME}")
        return cls(**given)

    def __post_init__(self) -> None:
        if _is_model(self.against):
            object.__setattr__(self, "original", self.against)
            object.__setattr__(self, "against", None)
        if self.transform is not None:
            self._take_transform(os.fspath(self.transform))
        if self.original is not None:
            self._check_pair()
        if self.fail not in (None, *KINDS):
            raise ReducerError(f"unknown kind of failure '{self.fail}'; choose from {', '.join(KINDS)}")
        for name, option in OPTIONS.items():
            value, bounded = getattr(self, name), option.positive or option.not_negative
            if bounded and value is not None and not (0 < value < math.inf or (option.not_negative and value == 0)):
                least = "zero or a positive number" if option.not_negative else "a positive number"
                raise ReducerError(f"--{name.replace('_', '-')} must be {least}")
        self._check_price()
        self._check_generation()
        if self.metric is not None:
            from reducer.judge.metric import parse_metrics  # It imports numpy, which is slow.

            parse_metrics(self.metric)
            if self.atol is not None or self.rtol is not None:
                raise ReducerError("--metric judges the outputs in place of --atol and --rtol; drop one")
            if self.against == NO_REFERENCE or self.until:
                raise ReducerError("--metric needs outputs, and a reference to compare them with")
        if self.outputs is not None and (self.until or not self.compares):
            raise ReducerError(
                f"--outputs has no effect with --{'until' if self.until else 'fail'}, as no output is judged; drop one"
            )
        for pattern in self.fail_regex:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ReducerError(f"--fail-regex '{pattern}' is not a regular expression: {error}") from None
        for spec in filter(None, (self.runtime, self.control)):
            Runtime.parse(spec)
        if self.val_range and not self.generates_inputs:
            raise ReducerError("--val-range is for generated inputs, and you have given your own; drop one")
        if self.expected is not None and (self.generates_inputs or self.against == NO_REFERENCE):
            raise ReducerError(
                "--expected needs the inputs that gave those outputs, and a reference for smaller models"
            )
        if self.against not in (None, NO_REFERENCE):
            Runtime.parse(str(self.against))
        self._check_tools()
        if self.until and (self.expected is not None or self.kind in (Kind.NAN, Kind.MISMATCH)):
            raise ReducerError(f"--until {self.until} stops before there are outputs to judge; drop one")
        if self.without is not None and self.expected is not None:
            raise ReducerError("--without changes the model's outputs, so --expected cannot judge them; drop one")
        if self.check is not None and not self.check:
            raise ReducerError("--check needs a command")
        if self.check and self.predicate:
            raise ReducerError("give a check command or a predicate, not both")
        if self.external:
            for name in ("runtime", "control", "expected", "atol", "rtol", "metric", "outputs", "until", "from_log"):
                if getattr(self, name) is not None:
                    raise ReducerError(
                        f"--{name.replace('_', '-')} has no effect when your own check decides what fails; drop one"
                    )
            if self.kind in (Kind.NAN, Kind.MISMATCH):
                raise ReducerError(f"--fail {self.fail} needs a runtime; narrow a check by --fail-regex or --fail-code")

    def _check_price(self) -> None:
        if self.ratio is not None and self.kind not in COSTS:
            raise ReducerError("--ratio is for --fail slow and --fail memory; add one")
        if self.ratio is not None and not 1 < self.ratio < math.inf:
            raise ReducerError("--ratio must be a number above 1")
        others = {"--check": self.check or self.predicate, "an original model": self.original, "--metric": self.metric}
        others |= {"--expected": self.expected, "--from-log": self.from_log, "--atol": self.atol, "--rtol": self.rtol}
        if self.kind in COSTS:
            others |= {
                "--ray": self.ray,
                "--until": None if (self.kind, self.until) == (Kind.MEMORY, "build") else self.until,
            }
        given = [flag for flag, value in others.items() if value is not None]
        if given and self.kind in ONLY_WHEN_ASKED:
            raise ReducerError(f"--fail {self.fail} does not go with {given[0]}; drop one")

    def _check_generation(self) -> None:
        if self.generate is None:
            if name := next(
                (n for n in ("prompt", "tokenizer", "cache", "encoder") if getattr(self, n) is not None), None
            ):
                raise ReducerError(f"--{name} is for --generate N; add that")
            return
        others: dict[str, object] = {"--check": self.check or self.predicate, "--expected": self.expected}
        others |= {
            "--from-log": self.from_log,
            "--until": self.until,
            "--without": self.without,
            "--val-range": self.val_range or None,
        }
        others |= {"--against none": self.against == NO_REFERENCE or None}
        others |= {f"--fail {self.fail}": self.fail} if self.kind in ONLY_WHEN_ASKED else {}
        if flag := next((flag for flag, value in others.items() if value is not None), None):
            raise ReducerError(f"--generate does not go with {flag}; drop one")

    def _take_transform(self, spec: str) -> None:
        if self.external:
            raise ReducerError("--transform has no effect when your own check decides what fails; drop one")
        if self.runtime and self.against:
            raise ReducerError("with --transform, --runtime and --against both name what runs the models; drop one")
        tool = str(parse_transform(spec))
        for name, value in (("against", self.against or self.runtime), ("runtime", tool), ("transform", None)):
            object.__setattr__(self, name, value)

    def _check_tools(self) -> None:
        def rewrites(spec: str | None) -> bool:
            return bool(spec) and spec != NO_REFERENCE and Runtime.parse(str(spec)).backend.rewrites

        tested = rewrites(self.runtime)
        if spec := next(filter(rewrites, [self.against, None if tested else self.control]), None):
            raise ReducerError(f"{spec} {_NO_RUNTIME}")
        others = {"--expected": self.expected, "--from-log": self.from_log, "An original model": self.original}
        others |= {f"--fail {self.fail}": self.fail} if self.kind in ONLY_WHEN_ASKED else {}
        if tested and (flag := next((flag for flag, value in others.items() if value is not None), None)):
            raise ReducerError(f"{flag} does not go with --transform; drop one")

    def _check_pair(self) -> None:
        others: dict[str, object] = {
            "--expected": self.expected,
            "--without": self.without,
            "--check": self.check or self.predicate,
        }
        others |= {"--min-good": self.min_good or None, "--from-log": self.from_log}
        if flag := next((flag for flag, value in others.items() if value is not None), None):
            raise ReducerError(f"{flag} does not go with an original model to compare with; drop one")

    @property
    def deadline(self) -> float:
        """When the time budget is spent, by `time.monotonic`."""
        return self.started + (self.time_budget or math.inf)

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    @property
    def last_stage(self) -> Stage:
        return Stage(self.until or Stage.RUN)

    @property
    def kind(self) -> Kind | None:
        return Kind(self.fail) if self.fail else None

    @property
    def compares(self) -> bool:
        """Whether the failure that is asked for may lie in the outputs."""
        return self.kind in (None, Kind.NAN, Kind.MISMATCH)

    @property
    def input_sources(self) -> list[Source]:
        single = isinstance(self.inputs, (str, os.PathLike, Mapping))
        return [self.inputs] if single else list(self.inputs or ())  # type: ignore[list-item,arg-type]

    @property
    def generates_inputs(self) -> bool:
        return not self.input_sources and self.data_loader_script is None and not self.generate

    @property
    def external(self) -> bool:
        """Whether the user's own command or function judges the candidates."""
        return bool(self.check) or self.predicate is not None

    @property
    def workers(self) -> int:
        if self.predicate is not None:
            return 1
        # A user's command may write to fixed paths, so it runs beside itself only when asked to.
        return self.jobs or (1 if self.check else min(usable_cores(), 4))
