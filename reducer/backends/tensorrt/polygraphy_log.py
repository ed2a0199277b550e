"""Read the builder's settings from what Polygraphy prints before a build."""

from __future__ import annotations

import math
import re

from reducer.backends.tensorrt.flags import Flags
from reducer.graph.shape_text import format_shapes

TABLE = "Building engine with configuration:"
_ROW = re.compile(r"^[ \t]+(\w[\w ]*?) +\| (.*)", re.MULTILINE)
_INDENTED = r".*\n?(?:[ \t].*\n?)*"
_RANGE = re.compile(
    r"(?:\.add\('([^\n]*?)', |^[ \t{]*([^\s{][^\n]*?) \[)"
    r"min=[(\[]([\d, ]*)[)\]], opt=[(\[]([\d, ]*)[)\]], max=[(\[]([\d, ]*)[)\]]",
    re.MULTILINE,
)
_BUILDER_FLAGS = {
    "FP16": ("fp16", ""), "BF16": ("bf16", ""), "INT8": ("int8", ""), "SPARSE_WEIGHTS": ("sparsity", ""),
    "OBEY_PRECISION_CONSTRAINTS": ("constraints", "obey"), "PREFER_PRECISION_CONSTRAINTS": ("constraints", "prefer"),
    "STRONGLY_TYPED": ("typed", ""),
}  # fmt: skip
_HARMLESS_FLAGS = {"TF32", "EXPLICIT_BATCH", "DEBUG", "MONITOR_MEMORY", "DISABLE_TIMING_CACHE", "GPU_FALLBACK"}
_LIBRARIES, _CONVOLUTIONS = ("CUBLAS", "CUBLAS_LT", "CUDNN"), ("EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS")


def configuration(text: str) -> Flags:
    """Of the last build in the text."""
    found = Flags()
    before, table, after = text.rpartition(TABLE)
    if not table:
        return found
    rows = dict(_ROW.findall("".join(re.findall(f"^{_INDENTED}", after))))
    if "Flags" in rows:
        _read_table(found, rows)
    else:
        found.remarks.append("the log's table of settings is too old to be read, so give them yourself")
    _read_profile(found, "".join(re.findall(f"Configuring with profiles:{_INDENTED}", before)[-1:]))
    _read_command(found, "".join(re.findall(r"RUNNING \| Command: (.*)", before)[-1:]))
    return found


def _read_table(found: Flags, rows: dict[str, str]) -> None:
    names = re.findall(r"\w+", rows["Flags"])
    found.options = dict(setting for name, setting in _BUILDER_FLAGS.items() if name in names)
    found.options |= {} if "TF32" in names else {"tf32": "0"}
    found.refused += [f"the flag {name}" for name in names if name not in {*_BUILDER_FLAGS, *_HARMLESS_FLAGS}]
    pools = dict(re.findall(r"(\w+): ([\d.]+) MiB", rows.get("Memory Pools", "")))
    if "WORKSPACE" in pools and pools["WORKSPACE"] != pools.get("TACTIC_DRAM"):  # Both start as all of the GPU's.
        found.options["workspace"] = str(max(1, math.ceil(float(pools["WORKSPACE"]))))
    capability = rows.get("Engine Capability", "STANDARD").strip()
    if "Tactic Sources" in rows and (changes := _tactics(rows["Tactic Sources"], capability.endswith(".DEFAULT"))):
        found.options["tactics"] = changes
    if not capability.endswith(("STANDARD", "DEFAULT")):
        found.refused.append(capability)
    found.refused += [f"the row {row}" for row in ("DLA", "Optimization Profiles") if row in rows]
    if "Calibrator" in rows:
        found.remarks.append("the log's build had a calibrator; give its cache with --calib")


def _tactics(row: str, is_release_8: bool) -> str:
    """Only what differs from the release's defaults, since it may lack the other sources."""
    listed = re.findall(r"\w+", row)
    defaults = (*_LIBRARIES, *_CONVOLUTIONS) if is_release_8 else _CONVOLUTIONS
    if is_release_8 and listed in ([*_LIBRARIES], [*_LIBRARIES, _CONVOLUTIONS[0]]):  # All that 8.2 and 8.4 have.
        return ""
    removed = [f"-{name}" for name in defaults if name not in listed]
    return "".join([*removed, *(f"+{name}" for name in listed if name not in defaults)])


def _read_profile(found: Flags, entry: str) -> None:
    ranges = {old or new: bounds for old, new, *bounds in _RANGE.findall(entry) if all(bounds)}
    if not ranges:
        return
    fixed = all(low == high for low, _, high in ranges.values())
    for at, key in enumerate(["shapes"] if fixed else ["min_shapes", "opt_shapes", "max_shapes"]):
        shapes = {name: map(int, re.findall(r"\d+", bounds[at])) for name, bounds in ranges.items()}
        found.settings[key] = format_shapes(shapes)


def _read_command(found: Flags, command: str) -> None:
    """For what the table leaves out. Only `polygraphy run` prints its command."""
    for flag, words in re.findall(r" --([\w-]+)=?(.*?)(?= -|$)", command):
        if flag == "builder-optimization-level":
            found.options["level"] = words.strip()
        elif flag == "plugins":
            found.options["plugins"] = "+".join(words.split())
        elif re.fullmatch(r"preview-features|hardware-compatibility-level|layer-precisions|tensor-\w+", flag):
            found.refused.append(f"--{flag}")
