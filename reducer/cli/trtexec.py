"""trtexec's flags, typed one by one or pasted as a whole line."""

from __future__ import annotations

import argparse
from pathlib import Path

from reducer.backends.tensorrt import flags
from reducer.base.errors import ReducerError
from reducer.session.logs import read_log
from reducer.subjects.runtime import Runtime

_VALUED = {
    ("memPoolSize", "workspace"): ("workspace:MIB", "the builder's workspace"),
    ("builderOptimizationLevel",): ("N", "0 to 5"),
    ("staticPlugins", "plugins"): ("LIBRARY", "may be repeated"),
    ("dynamicPlugins",): ("LIBRARY", "may be repeated"),
    ("precisionConstraints",): ("obey|prefer", "how binding the next two are"),
    ("layerPrecisions",): ("NODE:TYPE,...", "* stands for any text"),
    ("layerOutputTypes",): ("NODE:TYPE,...", "* stands for any text"),
    ("inputIOFormats",): ("TYPE:LAYOUT,...", "one for all, or one for each"),
    ("outputIOFormats",): ("TYPE:LAYOUT,...", "one for all, or one for each"),
    ("tacticSources",): ("+NAME,-NAME", "write it with =, like --tacticSources=-CUDNN"),
    ("sparsity",): ("enable|disable", "sparse kernels"),
    ("calib",): ("FILE", "a calibration cache, for --int8"),
    ("timingCacheFile",): ("FILE", "is read, and never written"),
}


class _Collect(argparse.Action):
    def __call__(
        self, _: object, namespace: argparse.Namespace, values: object, option_string: str | None = None
    ) -> None:
        namespace.builder_flags = (
            *namespace.builder_flags,
            f"{option_string}={values}" if values else str(option_string),
        )


def add_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--from-trtexec", metavar="LINE", help="a whole trtexec command line; MODEL may then be left out")
    add("--loadInputs", metavar="NAME:FILE,...", help="raw, .npy, .npz, .pb or text files")
    for names, (metavar, purpose) in _VALUED.items():
        add(*(f"--{name}" for name in names), action=_Collect, dest="builder_flags", metavar=metavar, help=purpose)
    for flag, key in {**flags.SWITCHES, "noTF32": "tf32=0"}.items():
        add(f"--{flag}", action=_Collect, nargs=0, dest="builder_flags", help=f"the runtime's setting {key}")
    group.set_defaults(builder_flags=())


def translate(arguments: argparse.Namespace) -> list[str]:
    """Fold these flags into ours, and return notes for the user. Those typed by themselves win over the line's."""
    line = flags.Flags() if arguments.from_trtexec is None else flags.read_line(arguments.from_trtexec).accepted()
    typed = flags.read_words(arguments.builder_flags).accepted()
    own = Runtime.parse(arguments.runtime).settings if arguments.runtime and (line.options or typed.options) else {}
    line.drop_unbinding_layers({**own, **typed.options})
    typed.drop_unbinding_layers({**own, **line.options})
    options = {**line.options, **typed.options}
    if line.program and not (arguments.inputs or arguments.data_loader_script or arguments.shapes):
        line.settings["shapes"] = ",".join(filter(None, [line.settings.get("shapes"), flags.ONES]))
    for key in line.options.keys() & typed.options.keys() & {"plugins", "dynamic-plugins"}:
        options[key] = f"{line.options[key]}+{typed.options[key]}"
    for name, value in line.settings.items():
        name = "loadInputs" if name == "inputs" else name
        if getattr(arguments, name) is None:
            setattr(arguments, name, Path(value) if name == "model" else value)
    if arguments.loadInputs:
        arguments.inputs = [*(arguments.inputs or ()), arguments.loadInputs]
    if arguments.check and (options or line.program):
        raise ReducerError(
            "trtexec's flags have no effect when your own check decides what fails; put them in the check"
        )
    profiled = (arguments.min_shapes or arguments.opt_shapes or arguments.max_shapes) and not arguments.from_log
    if not (arguments.runtime or arguments.check) and (options or line.program or profiled):
        names = ["trt-rtx"] if line.program.startswith("tensorrt_rtx") else ["trt", "trt-rtx"]
        if arguments.from_log and not line.program:
            author = read_log(arguments.from_log, None)[0]
            names = [author.name] if author.backend.takes_profiles else names
        arguments.runtime = next((name for name in names if Runtime(name).installed), names[0])
    if options:
        runtime = Runtime.parse(arguments.runtime)
        arguments.runtime = str(Runtime(runtime.name, {**runtime.settings, **options}))
    return line.notes + typed.notes
