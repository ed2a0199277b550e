"""What the judge, the search and the jobs may ask of the thing under test."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reducer.base.errors import ReducerError
from reducer.base.failure import Failure, Stage, StepName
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
    tasks: Sequence[Mapping[str, Any]] = ()  # One for the subject, and one for the reference if the script runs it.
    libraries: Sequence[str] = ()  # The environment variables that must name the user's own.
    compares: bool = False
    executes: bool = True
    reads_log: bool = False
    fails_by_log: bool = False  # A line in the log is the failure, even if nothing is raised.
    fixed_file: str = ""  # The name under which a command expects the model in its current folder.
    rewriting: Rewriting | None = None  # The driver then runs its output, and is left out if that is not needed.
    rival: ScriptPlan | None = None  # What it is measured against, in another process.
    rival_python: str = ""  # The variable that names that one's interpreter, if it needs another.
    withheld: Sequence[str] = ()  # Those of `libraries` that hold an option's value, and name no code.
    runnable: bool = True  # False if it needs two packages, and no interpreter here has both.

    @property
    def stores_expected(self) -> bool:
        return self.compares and len(self.tasks) < 2


@dataclass(frozen=True)
class Result:
    """Outputs for the judge to look at."""

    source: Case  # What the truth is computed from.
    model: Case  # What was run. It is the source itself, unless a step converted that.
    run: Run
    unchanged: bool = False  # On the same runtime, the source gives these very outputs.
    as_written: bool = False  # They come from the model's own arithmetic, so no runtime is under test.


@dataclass(frozen=True)
class Execution:
    seen: Observation  # All that shows without a look at the outputs.
    result: Result | None = None


_ANY_MESSAGES = MessageReader()
Simulate = Callable[[Case], Run | None]  # Runs a model on a reference, with real rounding.


class Subject(ABC):
    """Immutable. A subclass needs only `title` and `execute`; each default says that it cannot do that."""

    runtime: Runtime | None = None  # What is under test, and so has settings, releases and a tracker.
    references: Sequence[Runtime] = ()  # What it is compared with: the first that can run the model.
    sandboxed: bool = True  # If true, it has a timeout, runs on any thread, and its checks can be resumed.
    gives_outputs: bool = False
    most_repeats: int = 50  # The default limit on the runs of a candidate that passes.
    may_ignore_the_model: bool = False  # If true, it is also tried on a trivial model.

    @property
    def reference(self) -> Runtime | None:
        return self.references[0] if self.references else None

    @property
    def messages(self) -> MessageReader:
        return self.runtime.backend.messages if self.runtime else _ANY_MESSAGES

    @property
    def tool(self) -> Runtime | None:
        """What rewrites each model before it is run, if anything does."""
        return None

    @property
    def executes_on(self) -> Runtime | None:
        """What gives the outputs."""
        return self.runtime

    @property
    def needs_sound_models(self) -> bool:
        """Whether a candidate must pass our other checks first, since this subject is slow or fragile."""
        return self.runtime is None

    @property
    def runs_in_order(self) -> bool:
        """Whether it feeds a case's earlier runs to one loaded model."""
        return False

    def reads_values(self, until: Stage) -> bool:
        """Whether the inputs' values can matter before this stage ends."""
        return until is Stage.RUN or self.runtime is None

    def stopping_step(self) -> StepName:
        """The step that is under test where a model gives no outputs."""
        return StepName.RUN

    def title(self) -> str:
        """For the first line of the display. Raises if the subject cannot start."""
        return "your own check"

    @abstractmethod
    def execute(self, case: Case, options: RunOptions) -> Execution: ...

    def against(self, references: Sequence[Runtime]) -> Subject:
        """The same, with these references."""
        return self

    def on(self, control: Runtime) -> Subject:
        """The same, with the control in place of what is under test."""
        raise ReducerError("--control needs a runtime under test")

    def as_written(self, simulate: Simulate) -> Subject:
        """The same, but the model is computed with the real rounding of its types, and on no runtime in particular."""
        return self

    def with_output(self, output: Case) -> Subject:
        """The same, but this model stands in for all that its tool makes."""
        return self

    def versions(self) -> dict[str, str]:
        return {}

    def prepare(self, jobs: int, failure: Failure, seconds: float) -> None:
        """Start enough workers in the background, given the number of jobs and the time of one check."""
        return

    def restart(self) -> None:
        """Replace the supervisor, so that the next process shares no memory layout with earlier ones."""
        return

    def checks_at_once(self, jobs: int, until: Stage) -> int:
        """Return the number of parallel checks that is worth running, up to `jobs`."""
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

    def known_run(self, reference: Runtime, case: Case) -> Run | None:
        """The reference's recent run of the case, if it gave outputs."""
        return None

    def expect_soon(self, case: Case, voter: Runtime | None = None, seconds: float | None = None) -> None:
        """Start the reference's run in the background. With `voter`, start that one's, with a limit of `seconds`."""
        return

    def output_of(self, case: Case) -> Case | None:
        """The model that it makes of the case."""
        return None

    def option_variations(self, case: Case) -> Iterable[Options]:
        """Other options to try, each with one changed or dropped."""
        return ()

    def script(self, case: Case, failure: Failure) -> ScriptPlan | None:
        return None

    def script_variables(self, case: Case) -> dict[str, str]:
        """The environment variables through which repro.py finds the user's own files."""
        return self.runtime.for_case(case).launch.users_variables() if self.runtime else {}

    def run_script(self, folder: Path, timeout: float, warm: bool) -> Reply | None:
        """`warm` allows a process in which the runtime has started already."""
        return None

    def commands(self, case: Case) -> list[str]:
        """Shell lines that show the failure, in the bundle's folder."""
        return []
