"""Put a pass into words: what agreed with what, and what was not checked."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from reducer.base.patterns import listed
from reducer.bundle import causes
from reducer.judge.evidence import Answer
from reducer.subjects.observation import Omission, OutputError, Unchecked

# {names} are those of the entry, and {reason} is in a runtime's own words.
_OMISSIONS = {
    Omission.RANDOM: "The values of {names} were not compared, because they depend on random operators.",
    Omission.NO_ARRAYS: "{names} could not be compared, because the runtime gives no array for that type.",
    Omission.NOT_FINITE: (
        "In {names} the reference gives NaN or Inf too, even in a wider type, so those elements were not compared. "
        "To reduce them all the same, add --against none."
    ),
    Omission.OPTIONS: "The outputs were not compared: {reason}.",
    Omission.NO_REFERENCE: "There is no reference, so the outputs were only checked for NaN and Inf.",
    Omission.NOT_RUN: "The model was not run, so no output was compared.",
    Omission.NOT_MEASURED: "No reference could simulate the rounding of {names}, so a fixed tolerance was used.",
    Omission.NO_METRIC: (
        "--metric does not apply to {names}, so that was judged as it is by default. Some of its elements differ, "
        "as those of a class or a mask may where the floats behind them nearly tie."
    ),
    Omission.NOT_RECORDED: "{names} could not be compared, because --expected has no value for that.",
    Omission.UNUSED_RECORD: "--expected holds {names}, which the model does not give.",
    Omission.SHARED_KERNELS: (
        "No kernel was checked, only the optimiser: the reference runs the same kernels, and each independent runtime "
        "was too slow, cannot run the model, or has a known fault in it. --against names one, and waits for it."
    ),
    Omission.LONE_DISSENT: (
        "{reason} gives other outputs, but its word alone decides nothing. --against {reason} looks into that."
    ),
    Omission.OTHER_SIZES: "No other size of {names} was tried, because each costs a build. Give one with --shapes.",
    Omission.ONE_SIZE: "No other size of {names} was checked, because the model's weights take only one.",
    Omission.ON_CPU: "{reason} left these nodes to the CPU, so it was not tested on them: {names}.",
    Omission.ENCODER: "The encoder ran on the reference, for both sides. To test it, check {reason} by itself.",
    Omission.GENERATED_PROMPT: "No real text was tried, because the prompt was generated. Give one with --prompt.",
    Omission.LATER_STEPS: "The generation ended early, because the reference stops at step {reason}",
}


class Basis(enum.Enum):
    """What a pass rests on."""

    OWN_CHECK = enum.auto()
    RUNS = enum.auto()
    STOPPED = enum.auto()  # At `--until`.
    VALID_OUTPUT = enum.auto()  # A tool's output was not run.
    REFERENCE = enum.auto()
    ORIGINAL = enum.auto()
    TOOLS_INPUT = enum.auto()
    RECORD = enum.auto()


@dataclass(frozen=True)
class Passed:
    basis: Basis
    tested: str = ""
    reference: str = ""
    until: str = ""
    attempts: int = 1
    samples: int = 1
    outputs: Sequence[OutputError] = ()
    unchecked: Sequence[Unchecked] = ()
    confirmed_by: str = ""  # A runtime that shares no kernel with the tested one.
    shapes: Sequence[str] = ()  # The other sizes of the inputs that passed too.
    as_written: bool = False  # It also passes with the real rounding of its types.
    hidden: Answer | None = None  # It does not, and the runtime hides this.
    generated: bool = False  # The inputs were.


def message(found: Passed) -> str:
    often = f" in {found.attempts} runs" if found.attempts > 1 else ""
    often = f" with any of the {found.samples} samples" if found.samples > 1 else often
    start, on = f"the model does not fail on {found.tested}{often}", found.reference
    first = {
        Basis.OWN_CHECK: f"the model does not fail: the check passes on it{often}.",
        Basis.RUNS: f"{start}.",
        Basis.STOPPED: f"the model {found.until}s on {found.tested}{often}, and was not run.",
        Basis.VALID_OUTPUT: f"{start}: onnx's checker has nothing new against its output, which was not run.",
        Basis.REFERENCE: f"{start}, and agrees with {on}.",
        Basis.ORIGINAL: f"{start}, and agrees with its original on {on}.",
        Basis.TOOLS_INPUT: f"{found.tested} keeps the model's outputs the same{often}. Both models ran on {on}.",
        Basis.RECORD: f"{start}: its outputs match the expected ones.",
    }[found.basis]
    more = [
        f"{causes.named(found.confirmed_by)} gives the same outputs with other kernels." if found.confirmed_by else "",
        "It also passes with the real rounding of its 16-bit floats." if found.as_written else "",
        _hidden(found.hidden) if found.hidden else "",
        f"It also passes on the shapes {'; and on '.join(found.shapes)}." if found.shapes else "",
        "Its inputs were generated; if values matter, give real ones with --inputs." if found.generated else "",
    ]
    return "\n  ".join([first, *filter(None, more)])


def nothing_compared(found: Passed) -> str:
    return " ".join([f"the model runs on {found.tested}, but nothing was compared.", *omissions(found.unchecked)])


def details(found: Passed) -> dict[str, Any]:
    """As `--json` prints them."""
    hidden = [_hidden(found.hidden)] if found.hidden else []
    return {"outputs": list(map(asdict, found.outputs)), "unchecked": [*omissions(found.unchecked), *hidden]}


def omissions(unchecked: Sequence[Unchecked]) -> list[str]:
    texts = (_OMISSIONS[each.why].format(names=listed(each.names), reason=each.reason) for each in unchecked)
    return list(dict.fromkeys(texts))


def _hidden(answer: Answer) -> str:
    found = " ".join(causes.sentences(answer.evidence[:1]))
    hides = f"This runtime computes in wider floats than the model declares, which hides a failure ({answer.kind})."
    return f"{hides} {found}".strip()
