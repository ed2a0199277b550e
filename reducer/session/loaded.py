"""The user's model with its inputs, and the way from there to a failure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reducer.graph.case import Case
from reducer.oracle.guard import Cache
from reducer.session.baseline import Baseline, find_baseline
from reducer.session.log_failure import LogFailure
from reducer.session.samples import load_cases
from reducer.session.session import Session

if TYPE_CHECKING:
    from reducer.session.generation.prompt import Prompt


@dataclass
class Loaded:
    session: Session
    samples: list[Case]  # Under --generate, each is a first step.
    prompts: Sequence[Prompt] = ()
    _generated: Baseline | None = None

    @classmethod
    def of(cls, session: Session, source: Any) -> Loaded:
        subject, note = session.subject, session.progress.note
        if not session.settings.generate:
            return cls(
                session, load_cases(source, session.settings, subject.runtime, session.store, note, subject.versions)
            )
        from reducer.session.generation.prompt import load_prompts

        prompts = load_prompts(session, source)
        return cls(session, [each.case for each in prompts], prompts)

    def baseline(self, cache: Cache, told: LogFailure | None = None) -> Baseline:
        """Raise `DoesNotFail` if the model passes, and `ReducerError` if that cannot be told."""
        if not self.prompts:
            return find_baseline(self.session, self.samples, cache, told)
        from reducer.session.generation.verdict import generated_baseline

        if not self._generated:
            self._generated = found = generated_baseline(self.session, self.prompts, cache)
            if found.generation:
                self.session.progress.generated(found.generation)
        return self._generated

    @property
    def given(self) -> Sequence[Case]:
        """The inputs on which a workaround must hold. Of a generation, these are the steps that were judged."""
        return self._generated.steps if self._generated and self._generated.steps else self.samples
