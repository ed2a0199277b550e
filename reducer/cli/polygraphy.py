"""The flags of `polygraphy debug reduce`, so that changing the command's name is the whole migration."""

from __future__ import annotations

import argparse
import filecmp
import re
import shutil
from pathlib import Path

from reducer.base.errors import ReducerError

_IGNORED_SWITCHES = (
    "--no-reduce-inputs", "--no-reduce-outputs", "--show-output", "--hide-fail-output", "--no-shape-inference",
    "--force-fallback-shape-inference", "--no-onnxruntime-shape-inference", "--no-remove-intermediate",
    "--no-save-all-tensors-to-one-file", "--silent", "--quiet", "-q",
)  # fmt: skip
_IGNORED_VALUES = (
    "--mode", "--save-debug-replay", "--load-debug-replay", "--save-external-data", "--external-data-size-threshold",
    "--art-dir", "--artifacts-dir", "--iter-info", "--log-file", "--iterations", "--iters", "--model-type",
)  # fmt: skip


def add_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add(
        "--load-inputs",
        "--load-input-data",
        action="extend",
        nargs="+",
        dest="inputs",
        metavar="PATH",
        help="as --inputs",
    )
    add("--model-input-shapes", "--model-inputs", "--input-shapes", nargs="+", metavar="NAME:[1,3]", help="as --shapes")
    for bound in ("min", "opt", "max"):
        add(f"--trt-{bound}-shapes", nargs="+", metavar="NAME:[1,3]", help=f"as --{bound}Shapes")
    add("--iter-artifact", "--intermediate-artifact", help=argparse.SUPPRESS)
    add(*_IGNORED_SWITCHES, action=_Ignore, nargs=0, dest="ignored", default=(), help=argparse.SUPPRESS)
    add(*_IGNORED_VALUES, action=_Ignore, nargs="?", dest="ignored", help=argparse.SUPPRESS)
    add("--artifacts", action=_Ignore, nargs="+", dest="ignored", help=argparse.SUPPRESS)


class _Ignore(argparse.Action):
    def __call__(
        self, _: object, namespace: argparse.Namespace, values: object, option_string: str | None = None
    ) -> None:
        namespace.ignored = (*namespace.ignored, option_string)


def translate(arguments: argparse.Namespace) -> list[str]:
    """Fold these flags into ours, and return notes for the user."""
    for ours, theirs in (
        ("shapes", "model_input_shapes"),
        *((f"{b}_shapes", f"trt_{b}_shapes") for b in ("min", "opt", "max")),
    ):
        if items := getattr(arguments, theirs):
            setattr(arguments, ours, ",".join(map(_trtexec_shape, items)))
    # Polygraphy writes these shapes into the model, and a check that was made for it counts on that.
    arguments.fix_shapes = bool(arguments.model_input_shapes and arguments.check)
    if arguments.iter_artifact:
        if arguments.iter_artifact not in (arguments.check or ()):
            raise ReducerError("--iter-artifact must be a word of the check command; or write {} there instead")
        arguments.check = ["{}" if word == arguments.iter_artifact else word for word in arguments.check]
    ignored = " ".join(dict.fromkeys(arguments.ignored or ()))
    return [f"these flags of Polygraphy's are not needed, and were ignored: {ignored}"] if ignored else []


def _trtexec_shape(item: str) -> str:
    match = re.fullmatch(r"(.+):\[([\d, ]*)\](?::\w+)?", item)
    return f"{match[1]}:{'x'.join(re.findall('[0-9]+', match[2])) or 'scalar'}" if match else item


def folder_for(output: Path) -> Path:
    """Polygraphy's `-o` names a model. The bundle then goes beside it, and the model is copied there."""
    if output.suffix != ".onnx" or output.is_dir():
        return output
    folder = output.with_name(f"{output.stem}-repro")
    earlier = folder / "model.onnx"
    if output.exists() and not (earlier.exists() and filecmp.cmp(output, earlier, shallow=False)):
        raise ReducerError(f"{output} exists, and onnx-reduce did not write it; remove it, or choose another -o")
    output.unlink(missing_ok=True)
    return folder


def copy_result(folder: Path, output: Path) -> None:
    if folder != output and not (folder / "model.onnx.data").exists():
        shutil.copyfile(folder / "model.onnx", output)
