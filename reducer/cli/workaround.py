"""What `workaround` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from reducer.base.failure import StepName
from reducer.base.units import format_bytes, format_seconds, percent, plural, shortened
from reducer.cli.display import is_verbose, say
from reducer.jobs.workaround.report import (
    MODEL,
    PARTIAL_MODEL,
    PARTS,
    RUNNER,
    TRANSFORMED,
    ModelChange,
    SettingChange,
    Step,
    Transformed,
    WorkaroundReport,
    works,
)

_MOST_NODES, _SPARE_ROWS = 20, 5
_NOTABLE = 1e-3  # A smaller relative error goes without saying.
_CAST_PAIRS = (
    "A converter may put Casts to fp16 and back between two of these nodes, which undo the cure. After ONNX Runtime's, "
    "call topological_sort() and then remove_cascaded_cast_nodes() of onnxruntime.transformers.onnx_model.OnnxModel."
)


def show_workaround(console: Console, found: WorkaroundReport, folder: Path) -> None:
    if "precision" in found:
        _show_precision(console, found, folder)
    elif works(found):
        _show_changes(console, found, folder)
    else:
        _show_failure(console, found, folder)
        return
    if "quantised" in found:
        before, after = found["quantised"]
        against = "" if before is None else f", against {percent(before)} before"
        say(console, "Still quantised", f"{percent(after)} of the weights{against}")
    _show_proof(console, found)


def _show_changes(console: Console, found: WorkaroundReport, folder: Path) -> None:
    model, setting, joint = found["model"], found["setting"], "Or change"
    if together := found.get("together"):
        model, setting, joint = together["model"], together["setting"], "And change"
    if model and "script" in found:
        say(console, "Change the script", f"{model['change']}. That has given {folder / MODEL}.", "bold green")
        say(console, "", "\n".join(f"  {line}" for line in found["script"]))
    elif model:
        say(console, "Change the model", f"{folder / MODEL}{'' if together else _speed(model, found)}", "bold green")
        _show_steps(console, model.get("steps") or [Step(change=model["change"], nodes=model["nodes"])])
        say(console, "", f"  The changed model takes {_size_with_weights(folder / MODEL)}.")
    if setting:
        label = f"{joint if model else 'Change'} a setting"
        say(console, label, setting["runtime"] + _speed(setting, found), "bold green")
        for line in setting["code"]:
            say(console, "", f"  {line}")
    if "elsewhere" in found:
        _show_elsewhere(console, found, folder)
    if "transformed" in found:
        _show_transformed(console, found["transformed"], folder / TRANSFORMED)


def _show_transformed(console: Console, found: Transformed, path: Path) -> None:
    if found["steps"]:
        say(console, "Changed first", "these changes are in the file that was written.", "bold green")
        _show_steps(console, found["steps"])
    count = f"{len(found['nodes']):,} of {plural(found['of'], 'node')}"
    said = f"no change gets all of the model through {found['tool']}, so the tool was run without {count}:"
    say(console, "Last resort", said, "bold yellow")
    _show_nodes(console, found["nodes"])
    say(console, "Ship this model", f"{path}. Do not put it through {found['tool']} again.", "bold green")
    size = _size_with_weights(path)
    time = f" A run takes {format_seconds(found['seconds'])}." if found["seconds"] else ""
    say(console, "", f"  It has {plural(found['nodes_after'], 'node')}, and takes {size}.{time}")
    say(console, "", "  The listed nodes stay as they were. To convert another model, run this command again.")


def _show_elsewhere(console: Console, found: WorkaroundReport, folder: Path) -> None:
    moved, parts = found["elsewhere"], found.get("parts")
    if parts and parts["steps"]:
        say(console, "Changed first", "these changes are in the files that were written.", "bold green")
        _show_steps(console, parts["steps"])
    if is_whole := parts is not None and set(parts["runtimes"]) == {moved["runtime"]}:
        said = f"no cut of the model works on this runtime, so all of it runs on {moved['runtime']}."
        say(console, "Last resort", said, "bold yellow")
    else:
        count = f"{len(moved['nodes']):,} of {plural(moved['of'], 'node')}"
        said = f"no change makes this runtime compute all of it, so {count} run on {moved['runtime']}:"
        say(console, "Last resort", said, "bold yellow")
        _show_nodes(console, moved["nodes"])
    if not parts:
        return
    runner, after, before = folder / PARTS / RUNNER, parts["seconds"], found["original_seconds"]
    time = "The run time was not measured" if after is None else f"A run takes {format_seconds(after)}"
    time += f", against {format_seconds(before)} for the original" if after and before else ""
    if is_whole:
        say(console, "Run it there", f"{runner} loads it. {time}.", "bold green")
    else:
        say(console, "Run it in parts", f"{runner} loads {plural(len(parts['runtimes']), 'part')}", "bold green")
        copied = format_bytes(parts["handed_bytes"])
        say(console, "It costs", f"a second runtime, and copying {copied} in each run. {time}.")


def _show_proof(console: Console, found: WorkaroundReport) -> None:
    proof = found["proof"]
    total = proof["given"] + proof["fresh"] + proof["sizes"]
    kinds = {
        "from the first check": proof["given"],
        "with fresh values": proof["fresh"],
        "of other sizes": proof["sizes"],
    }
    inputs = f"on {plural(total, 'input')} ({', '.join(f'{count} {kind}' for kind, count in kinds.items() if count)})"
    if not found["compared"]:
        say(console, "Not verified", "the failure is gone, but no reference could check the outputs.", "bold yellow")
    elif "parts" in found and (problem := found["parts"]["runner_problem"]):
        say(
            console,
            "Not verified",
            f"the parts are right {inputs}, but {RUNNER} needs mending: {problem}",
            "bold yellow",
        )
    elif failure := proof.get("fails"):
        say(console, "Not verified", f"the first failure is gone {inputs}, but it fails {failure}", "bold yellow")
    elif random := proof.get("random"):
        said = (
            f"the failure is gone {inputs}, but the values of {shortened(', '.join(random), 160)} were not compared, "
            "because they depend on random operators. To verify them, feed the noise as an input."
        )
        say(console, "Not verified", said, "bold yellow")
    elif proof["objection"]:
        said = f"it is right {inputs}, but onnx's checker rejects it, as it does your model: {proof['objection']}"
        say(console, "Not verified", said, "bold yellow")
    elif not found["verified"]:
        said = "it is right on one input, and the model took no other that was made up. Give more with --inputs."
        say(console, "Not verified", said, "bold yellow")
    else:
        truth = "module" if "script" in found else "original"
        say(console, "Verified", f"{inputs}: it is valid, the failure is gone, and its outputs match the {truth}'s.")
    if (difference := proof.get("difference", 0.0)) >= _NOTABLE:
        say(console, "", f"  An output differs by up to {percent(difference)} of its size, which is allowed.")
    if found["compared"] and proof["on_runtime"] < total:
        some = f"For {total - proof['on_runtime']} of them, the" if proof["on_runtime"] else "The"
        say(console, "", f"  {some} outputs were computed on the reference, and not on the runtime itself.")
    if found["compared"] and proof.get("one_size"):
        say(console, "", "  All had the same shapes. To verify other sizes, give --inputs that have them.")


def _show_failure(console: Console, found: WorkaroundReport, folder: Path) -> None:
    compared = "its outputs match the original's" if found["compared"] else "no reference could check its outputs"
    if found.get("out_of_time"):
        said = "the time budget is spent. The same command goes on from here, or give it a larger budget."
        say(console, "No workaround yet", said, "bold red")
    elif found["tried"]:
        say(console, "No workaround", "none of these made the whole model work:", "bold red")
    else:
        say(console, "No workaround", "no change of the model or of a setting fits this failure", "bold red")
    for entry in found["tried"]:
        say(console, "", f"  {entry['change']}: {shortened(entry['outcome'], 160)}")
    if partial := found.get("partial"):
        say(console, "Partly changed", f"{folder / PARTIAL_MODEL} does NOT work yet; {compared}.", "bold yellow")
        _show_steps(console, partial["steps"])
        say(console, "It still fails", partial["failure"], "bold red")
    if blockers := found.get("blockers"):
        say(console, "Not rewritten", plural(sum(blocker["count"] for blocker in blockers), "node"), "bold red")
        for blocker in blockers:
            say(console, "", f"  {blocker['count']:>5,} {blocker['op']}: {shortened(blocker['message'], 200)}")
    if tool := found.get("works_without"):
        say(console, "Next", f"Your model runs as it is, so you can ship it without {tool} for now.", "bold cyan")
    if "cause" in found and found["cause"].get("step") is StepName.EXPORT:
        say(console, "Next", "Write that line with other operators, and check the script again.", "bold cyan")


def _show_precision(console: Console, report: WorkaroundReport, folder: Path) -> None:
    from reducer.jobs.workaround.precision import wording

    found, together = report["precision"], report.get("together")
    say(console, "Keep precise", wording.headline(found), "bold green")
    rows = wording.table(found, _SPARE_ROWS * is_verbose())
    shown = [wording.HEAD, *rows[:_MOST_NODES]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    used = [at for at in range(len(widths)) if any(row[at] for row in rows)]
    for row in shown:
        say(console, "", "  " + "  ".join(row[at].ljust(widths[at]) for at in used).rstrip())
    if len(rows) > _MOST_NODES:
        say(console, "", "  ...   report.html and workaround.json list the rest")
    for label, text in wording.facts(report):
        say(console, label, text)
    if report["model"] or together:
        say(console, "Change the model", str(folder / MODEL), "bold green")
    if setting := together["setting"] if together else report["setting"]:
        say(console, f"{'And change' if together else 'Change'} a setting", setting["runtime"], "bold green")
        for line in setting["code"]:
            say(console, "", f"  {line}")
    if (converter := found["converter"]) and converter["names"]:
        say(console, "Or convert again with", f"{converter['argument']}={converter['names']}", "bold green")
        say(console, "", "  That conversion was not tried, so check its result.")
        if converter["unnamed"]:
            say(console, "", f"  That lacks {plural(converter['unnamed'], 'node')} with no name; name them first.")
        if converter["neighbours"]:
            say(console, "", f"  {_CAST_PAIRS}")
    say(console, "Plots", f"{folder / 'report.html'}, which holds your model's names")


def _show_steps(console: Console, steps: Sequence[Step]) -> None:
    for step in steps:
        nodes, change = step["nodes"], step["change"]
        say(console, "", f"  For each of these nodes, {change}:" if nodes else f"  For the whole model, {change}.")
        _show_nodes(console, nodes)


def _show_nodes(console: Console, nodes: Sequence[str]) -> None:
    if len(nodes) > _MOST_NODES:
        counts = Counter(node.split()[0] for node in nodes).most_common()
        nodes = [*(f"{count:,} {op}" for op, count in counts), "workaround.json names them"]
    for node in nodes:
        say(console, "", f"    {node}")


def _size_with_weights(model: Path) -> str:
    return format_bytes(sum(path.stat().st_size for path in model.parent.glob(f"{model.name}*")))


def _speed(change: ModelChange | SettingChange, found: WorkaroundReport) -> str:
    after, before = change["seconds"], found["original_seconds"]
    if after is None:
        return " (run time not measured)"
    return f" (runs in {1000 * after:.3g} ms" + (
        f", {after / before - 1:+.0%} against the original)" if before else ")"
    )
