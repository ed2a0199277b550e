"""The builder's settings. ONNX Runtime's TensorRT provider shares some."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from reducer.backends.cuda.common import TF32
from reducer.subjects.backend import DEVICE, Options, Setting, Workload, libraries

if TYPE_CHECKING:
    from reducer.graph.case import Case

PRECISIONS = {"fp16": "FP16", "bf16": "BF16", "int8": "INT8"}
SHARED_SETTINGS = {
    "device": DEVICE,
    "static": Setting(),
    "workspace": Setting(r"[1-9]\d*", "a number of MiB"),
    "level": Setting("[0-5]", "a number from 0 to 5"),
    **dict.fromkeys(PRECISIONS, Setting()),
    "plugins": libraries("PLUGINS"),
}
SETTINGS = {**SHARED_SETTINGS, "tf32": TF32, "typed": Setting()}
STATIC_ADVICE = "build with a profile whose min, opt and max are equal"


def ranges(options: Options, workload: Workload) -> dict[str, list[Sequence[int]]]:
    """The min, opt and max of each input that varies."""
    return {} if "static" in options else {name: list(profile) for name, profile in workload.profiles.items()}


def variations(case: Case) -> Iterator[Options]:
    yield from ({"level": level} for level in "05")
    if case.profiles:
        yield {"static": ""}
    if "workspace" in case.options:
        yield {"workspace": str(8 * int(case.options["workspace"]))}
