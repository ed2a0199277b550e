"""What the oracle, the search and the jobs may ask of the thing under test."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Stage
from reducer.compare.tolerance import Tolerance
from reducer.graph.case import Case
from reducer.sandbox.reply import Reply
from reducer.subjects.backend import Options
from reducer.subjects.messages import MessageReader
from reducer.subjects.observation import Observation
from reducer.subjects.runs import Run, RunOptions
from reducer.subjects.runtime import Runtime


@dataclass(frozen=True)
class Rewriting:
    """A tool that `repro.py` must put the model through first."""

    driver: str
    task: Mapping[str, Any]
    until: Stage


@dataclass(frozen=True)
class ScriptPlan:
    """What `repro.py` must do: call a driver or, with none, the user's command."""

    driver: str = ""
    tasks: Sequence[Mapping[str, Any]] = ()  # The subject's, then the reference's if the script can run that too.
    libraries: Sequence[str] = ()  # The environment variables that must name the user's own.
    compares: bool = False
    executes: bool = True
    reads_log: bool = False
    fails_by_log: bool = False  # Even if nothing is raised.
    fixed_file: str = ""  # The name under which a command expects the model in its current folder.
    rewriting: Rewriting | None = None  # The driver then runs its output, and is left out if that is not needed.
    rival: ScriptPlan | None = None  # What it is measured against, in another process.
    rival_python: str = ""  # The variable that names that one's interpreter, if it needs another.
    withheld: Sequence[str] = ()  # Those of `libraries` that hold an option's value, and name no code.

    @property
    def stores_expected(self) -> bool:
        return self.compares and len(self.tasks) < 2


class Subject(Protocol):
    """Subclass this. Only `title` and `observe` are needed; each default says that it cannot do that."""

    runtime: Runtime | None = None  # What executes the cases, and so has settings, releases and a tracker.
    references: Sequence[Runtime] = ()  # What its outputs are compared with: the first that can run the model.
    tolerance: Tolerance = Tolerance()
    messages: MessageReader = MessageReader()
    sandboxed: bool = True  # So it has a timeout, runs on any thread, and gives the same answers to a resumed run.
    gives_outputs: bool = False
    needs_sound_models: bool = False  # It may be slow or not expect a broken model, so it is asked last.
    rewrites: bool = False  # `runtime` is a tool that makes a model, and the reference runs that and the case.
    most_repeats: int = 50  # Of a candidate that passes, unless the user asks for more.
    may_ignore_the_model: bool = False  # So it is also tried on a trivial one.

    @property
    def reference(self) -> Runtime | None:
        return self.references[0] if self.references else None

    @property
    def runs_in_order(self) -> bool:
        """Whether it feeds a case's earlier runs to one loaded model."""
        return False

    def title(self) -> str:
        """For the first line of the display. Raises if the subject cannot start."""

    def observe(self, case: Case, options: RunOptions) -> Observation: ...

    def renewed(self) -> Subject:
        """A copy that may settle on another reference."""
        return copy.copy(self)

    def versions(self) -> dict[str, str]:
        return {}

    def settle(self, case: Case) -> str:
        """Make the choices that depend on the user's model, and say what the user should know of them."""
        return ""

    def prefetch(self, case: Case) -> None:
        """While the subject starts, do in the background what the first check of this case will need."""
        return

    def prepare(self, jobs: int, failure: Failure, seconds: float) -> None:
        """Get ready, in the background, to look with so many checks at once for a failure that took so long."""
        return

    def restart(self) -> None:
        """Make the next new process owe nothing to the earlier ones."""
        return

    def checks_at_once(self, jobs: int, until: Stage) -> int:
        """How many pay, of the `jobs` that are allowed."""
        return jobs

    def cheaper_options(self, case: Case, until: Stage) -> Iterable[Options]:
        return ()

    def unwrapped(self, case: Case) -> tuple[Subject, Case] | None:
        """The runtime that it wraps, if that works by itself here, and the case with that one's settings."""
        return None

    def run(self, case: Case, options: RunOptions) -> Run | None:
        """The case's outputs, unjudged."""
        return None

    def expected(self, case: Case, options: RunOptions) -> Run | None:
        """The reference's run of the case, whether or not it gave outputs."""
        return None

    def output_of(self, case: Case) -> Case | None:
        """The model that it makes of the case."""
        return None

    def compare_with(self, reference: Runtime) -> None:
        """From now on, in place of the references that it has."""
        self.references = [reference]

    def objection(self, control: Runtime, case: Case, options: RunOptions) -> str:
        """Why the case does not pass on the control, if it does not."""
        raise ReducerError("--control needs a runtime under test")

    def require_pass_on(self, control: Runtime) -> None:
        """From now on, a failure counts only if the case passes there."""
        return

    def option_variations(self, case: Case) -> Iterable[Options]:
        """Other options to try, each with one changed or dropped."""
        return ()

    def script(self, case: Case, failure: Failure) -> ScriptPlan | None:
        return None

    def script_variables(self, case: Case) -> dict[str, str]:
        """Those through which repro.py finds the user's own files."""
        return self.runtime.for_case(case).launch.users_variables() if self.runtime else {}

    def run_script(self, folder: Path, timeout: float, warm: bool) -> Reply | None:
        """`warm` allows a process in which the runtime has started already."""
        return None

    def commands(self, case: Case) -> list[str]:
        """Shell lines that show the failure, in the bundle's folder."""
        return []
