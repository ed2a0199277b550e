"""Every option, declared once. The command line, the Python keywords and a run's identity follow from this."""

# ruff: noqa: RUF009
from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from reducer.base.failure import Kind
from reducer.base.units import parse_bytes
from reducer.sandbox.system import command_words
from reducer.subjects import registry
from reducer.subjects.transform_spec import tool_names

KINDS = tuple(kind.value for kind in Kind if kind is not Kind.CHECK)
Source = str | os.PathLike[str] | Mapping[str, Any]

_SEARCHING = ("reduce", "workaround", "fuzz")
_LOADING = ("reduce", "workaround", "check")
_JUDGING = (*_LOADING, "explain", "versions")


class Group(Enum):
    """The headings of --help, in their order."""

    FAILURE = "the failure"
    INPUTS = "inputs"
    GENERATION = "decoders"
    LIMITS = "limits"
    RESULT = "the result"
    PROFILES = "shapes for a runtime that builds for a range of them"
    POLYGRAPHY = "Polygraphy's flags"


@dataclass(frozen=True)
class Option:
    flags: tuple[str, ...]
    argparse: Mapping[str, Any]  # Further keywords of `add_argument`, such as `metavar` and `type`.
    help: str | Callable[[], str] = ""  # A function puts off loading the backends that the text lists.
    help_for: Mapping[str, str] = field(default_factory=dict)  # For the commands in which it means something else.
    group: Group | None = None
    commands: Collection[str] = ()
    keyword: bool = True  # Whether Python takes it too.
    identity: bool = True  # False if it cannot change what a check finds, so that a run may resume with another value.
    parse: Callable[[Any], Any] = lambda value: value  # Reads a value from the command line or from Python.
    positive: bool = False
    not_negative: bool = False


def option(*flags: str, default: Any = None, **keywords: Any) -> Any:
    """Declare a dataclass field as an option. The keywords are those of `Option` and of argparse's `add_argument`."""
    ours = {name: keywords.pop(name) for name in Option.__annotations__ if name in keywords}
    return field(default=default, metadata={"option": Option(flags, keywords, **ours)})


# Each gives the group, and what most of its options have in common.
_failure = partial(option, group=Group.FAILURE, commands=_JUDGING)
_target = partial(_failure, commands=(*_JUDGING, "fuzz"), metavar="SPEC")
_codes = partial(_failure, default=(), action="extend", nargs="+", type=int, metavar="N")
_input = partial(option, group=Group.INPUTS, commands=_LOADING)
_generation = partial(option, group=Group.GENERATION, commands=_LOADING)
_limit = partial(option, group=Group.LIMITS, commands=(*_JUDGING, "fuzz"), identity=False, positive=True)
_result = partial(option, group=Group.RESULT, commands=("reduce", "workaround"), identity=False, default=False)
_profile = partial(option, group=Group.PROFILES, commands=_LOADING, metavar="SHAPES")
_polygraphy = partial(option, group=Group.POLYGRAPHY, commands=_LOADING, keyword=False)
_file = partial(option, type=Path, metavar="FILE")


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, (str, int)) else list(given)


def _joined(given: Any) -> str:
    """Python may give a list or a dict where the command line repeats a flag."""
    items = [f"{key}={value}" for key, value in given.items()] if isinstance(given, Mapping) else given
    return ",".join(map(str, items)) if isinstance(items, (list, tuple)) else str(items)


@dataclass(frozen=True)
class Options:
    """A run's identity hashes the options that are not empty, in this order.

    So that older runs still resume, keep the order, and give a new option the default None, False or ().
    """

    # fmt: off
    runtime: str | None = _target(
        "--runtime",
        help=lambda: f"what to test, as NAME[:key=value,...]: {', '.join(registry.runtimes())}, or your own FILE.py "
        "(default: the best that works)",
        help_for={"fuzz": "the runtime to test (default: the best that works)"})
    transform: str | os.PathLike[str] | None = _target(  # It moves to `runtime`, and a runtime to `against`.
        "--transform",
        help=lambda: f"test a tool that rewrites models: {', '.join(tool_names())}, or your own FILE.py")
    against: str | None = _target(  # A runtime. A model that is given here moves to `original`.
        "--against",
        help="the model from before its conversion, or the runtime to compare with (default: the unoptimised CPU)",
        help_for={"fuzz": "the reference (default: the CPU unoptimised, then onnx's evaluator)"})
    original: Any = option(keyword=False)  # The model before its conversion: a path, a ModelProto or a Graph.
    control: str | None = _failure("--control", metavar="SPEC", help="a runtime on which every candidate must pass")
    inputs: Source | Sequence[Source] | None = _input(
        "--inputs", action="append", metavar="FILE",
        help="an .npz file, a folder or another format; repeat it for more samples (default: generated)")
    expected: Source | None = _failure("--expected", metavar="FILE", help="recorded outputs that the model must match")
    data_loader_script: str | os.PathLike[str] | None = _polygraphy(
        "--data-loader-script", metavar="FILE", help="a script whose load_data() yields dicts of arrays")
    val_range: Sequence[str] = _polygraphy(
        "--val-range", default=(), nargs="+", metavar="NAME:[LOW,HIGH]",
        help="the range of a generated input; without a name, of all inputs")
    fix_shapes: bool = option(default=False, keyword=False)  # Write `shapes` into the model.
    ignore_fail_code: Sequence[int] = _codes(
        "--ignore-fail-code", "--ignore-fail-returncode", keyword=False, help="codes that do not count")
    fail: str | None = _failure(
        "--fail", choices=KINDS, metavar="KIND", help=f"one of {', '.join(KINDS)} (default: find out)")
    fail_regex: Sequence[str] = _failure(
        "--fail-regex", default=(), action="extend", nargs="+", parse=_listed, metavar="RE",
        help="the message or log must match one of these")
    fail_code: Sequence[int] = _codes(
        "--fail-code", "--fail-returncode", parse=_listed, help="the exit status, signal or error code")
    check: Sequence[str] | None = _failure(
        "--check", nargs=argparse.REMAINDER,
        parse=lambda given: command_words(given) if isinstance(given, str) else list(map(os.fspath, given)),
        help="last on the line: a command that exits nonzero on the failure; {} is the candidate, {inputs} its .npz")
    predicate: Callable[..., object] | None = option(keyword=False)  # `reduce` takes it as its second parameter.
    atol: float | None = _failure(
        "--atol", type=float, not_negative=True, help="absolute tolerance, as in numpy.allclose (default: measured)")
    rtol: float | None = _failure(
        "--rtol", type=float, not_negative=True, help="relative tolerance, as in numpy.allclose (default: measured)")
    metric: str | None = _target(
        "--metric", action="append", parse=_joined, metavar="[NAME=]METRIC",
        help="the quality to reach: cosine:0.999, psnr:40, top:1 or agree:0.98; repeat it for single outputs",
        help_for={"fuzz": "report only the bugs that miss it: cosine:0.999, psnr:40, top:1 or agree:0.98"})
    ratio: float | None = _failure(
        "--ratio", type=float, metavar="X",
        help="with --fail slow or memory, fail at X times the reference's cost (default: 1.5)")
    shapes: str | None = _input(
        "--shapes", help="shapes of dynamic inputs, like x:1x3x224x224,mask:1x8, or sizes by name, like batch=2")
    min_shapes: str | None = _profile("--minShapes", "--min-shapes", help="the profile's min")
    opt_shapes: str | None = _profile("--optShapes", "--opt-shapes", help="the profile's opt")
    max_shapes: str | None = _profile("--maxShapes", "--max-shapes", help="the profile's max")
    seed: int = _input(
        "--seed", default=0, commands=(*_LOADING, "fuzz"), type=int, not_negative=True, metavar="N",
        help="the seed of generated inputs (default: 0)",
        help_for={"fuzz": "the seed of the generated models (default: 0)"})
    jobs: int | None = _limit(
        "-j", "--jobs", commands=(*_SEARCHING, "check"), type=int, metavar="N",
        help="how many checks run at once (default: up to 4; 1 with --check)")
    timeout: float | None = _limit(
        "--timeout", identity=True, type=float, metavar="SECONDS",
        help="the time limit of one check (default: from the original's size and time)")
    memory: int | None = _limit(
        "--memory", parse=lambda size: parse_bytes(str(size)), metavar="SIZE",
        help="the memory limit of one worker, like 8G (default: 90%% of what is free)")
    time_budget: float | None = _limit(
        "--time-budget", type=float, metavar="SECONDS",
        help="stop searching after this time, and write the best result")
    repeat: int | None = _limit(
        "--repeat", type=int, metavar="N",
        help="how often to run each candidate, for a rare failure (default: measured)")
    ray: str | None = _limit(
        "--ray", commands=_SEARCHING, positive=False, nargs="?", const="local", metavar="ADDRESS",
        help="run on a Ray cluster (default: start one here)")
    until: str | None = option(
        "--until", commands=["check"], keyword=False, choices=["parse", "build"],
        help="stop there, and exit 0 if the model gets that far")
    from_log: str | os.PathLike[str] | None = _file(
        "--from-log", commands=_LOADING, help="take the failure and the command line from a runtime's log")
    without: str | os.PathLike[str] | None = _file(
        "--without", commands=["reduce"], keyword=False,
        help="cut out the nodes of an earlier repro first; its summary names the file")
    keep_names: bool = _result("--keep-names", action="store_true", help="leave the original names and metadata in")
    scrub: bool = _result(
        "--scrub", action="store_true", help="write no zip if any of your values or names would be in it")
    min_good: bool | str | os.PathLike[str] = _result(  # True puts it into the output folder.
        "--min-good", "--minimal-good", nargs="?", const=True, metavar="FILE",
        help="also write the nearest model that passes (default: DIR/min-good.onnx)")
    trim: bool = _result(
        "--trim", action="store_true", commands=["workaround"], keyword=False,
        help="look for a smaller workaround even where builds are slow")
    python: str | None = _input(
        "--python", commands=(*_LOADING, "versions"), identity=False, parse=os.fspath, metavar="PATH",
        help="the interpreter that has torch, for an export script (default: this one)")
    script_args: Sequence[str] = option(default=(), identity=False, parse=tuple)  # The words after --.
    outputs: str | None = _failure(
        "--outputs", commands=_LOADING, action="append", parse=_joined, metavar="NAME,...",
        help="judge only these outputs; * stands for any text")
    generate: int | None = _generation(
        "--generate", type=int, positive=True, metavar="N", help="run a decoder for N tokens, feeding its cache back")
    prompt: str | None = _generation("--prompt", metavar="TEXT", help="the text to start from (default: random tokens)")
    tokenizer: str | None = _generation(
        "--tokenizer", parse=os.fspath, metavar="PATH",
        help="a tokenizer.json, its folder, or a model's name on the Hub (default: the one beside the model)")
    cache: str | None = _generation(
        "--cache", action="append", parse=_joined, metavar="IN=OUT",
        help="which output continues which input, like 'past.*=present.*' (default: found out)")
    encoder: str | None = _generation(
        "--encoder", parse=os.fspath, metavar="MODEL",
        help="the encoder that feeds the decoder (default: encoder_model.onnx beside it)")
    # fmt: on


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Options)}


def parse_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Read the options among `given`. One that is None keeps its default."""
    return {name: each.parse(given[name]) for name, each in OPTIONS.items() if given.get(name) is not None}
