"""Run and export a recorded program, and write it as a script."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...sandbox.worker.exports import EXAMPLE, OWN, Program
from . import arrays, exporting, source
from .eager import agree, plainly
from .example import flat_outputs
from .modes import OtherRounding, StableOrder
from .recording import own_functions

_SCRIPT = '''"""Exports a small module to ONNX. It fails if the export raises, or computes something else."""

{imports}


{module}


model = Model().eval()
example = ({example})
{export}
'''
_EXPORT = 'torch.onnx.export(model, example, os.path.join(tempfile.mkdtemp(), "model.onnx"), {options})'
_COMPARISON = """path = os.path.join(tempfile.mkdtemp(), "model.onnx")
torch.onnx.export(model, example, path, {options})

inputs = {inputs}
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
actual = session.run(None, {{x.name: inputs[int(x.name[1:])].numpy() for x in session.get_inputs()}})
expected = {expected}
print("PyTorch:", *expected, "ONNX:", *actual, sep="\\n")
torch.testing.assert_close([torch.from_numpy(y) for y in actual], expected, rtol={rtol:.2g}, atol={atol:.2g})"""


class Runnable:
    """`feeds` holds the program's inputs and constants by name."""

    def __init__(self, program: Program, feeds: Mapping[str, Any]) -> None:
        self._program, self._feeds = program, feeds

    def evaluate(
        self, wanted: Collection[str], rounds_otherwise: bool
    ) -> tuple[dict[str, Any], dict[str, Any], Exception | None]:
        """The wanted values and all shapes, as far as it gets."""
        values, shapes = {}, {}

        def keep(name: str, tensor: Any) -> None:
            if dtype := arrays.onnx_type(tensor):
                shapes[name] = dtype, list(tensor.shape)
                values.update({name: tensor.clone()} if name in wanted else {})

        model = self._module(keep)
        try:
            with plainly(), StableOrder(), OtherRounding() if rounds_otherwise else contextlib.nullcontext():
                model(*self._inputs())
        except Exception as error:
            return values, shapes, error
        return values, shapes, None

    def export(self, path: str, options: Mapping[str, Any]) -> Any:
        arguments = {"model": self._module(), "args": self._inputs(EXAMPLE), **self._options(options)}
        with exporting.one_registry():
            return exporting.export(arguments, path)

    def is_captured_right(self, path: str, options: Mapping[str, Any]) -> bool:
        """Whether the ExportedProgram that is translated to ONNX still computes what the module does."""
        captured = self.export(path, options).exported_program.module()
        with contextlib.suppress(Exception), plainly():
            return agree(*(flat_outputs(each(*self._inputs())) for each in (captured, self._module())))
        return False

    def operators(self) -> list[Any]:
        """ATen's, as the dispatcher sees them."""
        seen = []

        class Watcher(TorchDispatchMode):  # type: ignore[misc]
            def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                seen.append(function)
                return function(*args, **(kwargs or {}))

        model, inputs = self._module(), self._inputs()
        with plainly(), Watcher():
            model(*inputs)
        return list(dict.fromkeys(seen))

    def script(self, options: Mapping[str, Any], tolerance: Sequence[float]) -> str:
        """With no `tolerance`, it is the export itself that fails."""
        program, feeds, chosen = self._program, self._feeds, source.keywords(self._options(options))

        def listed(prefix: str) -> str:
            keys = [prefix + name if prefix + name in feeds else name for name in program["inputs"]]
            return ", ".join(source.literal(feeds[key], key) for key in keys) + "," * (len(keys) == 1)

        export, example = _EXPORT.format(options=chosen), listed(EXAMPLE)
        if tolerance:
            export = _COMPARISON.format(
                options=chosen,
                inputs="example" if listed("") == example else f"({listed('')})",
                expected="list(model(*inputs))" if len(program["outputs"]) > 1 else "[model(*inputs)]",
                atol=tolerance[0],
                rtol=tolerance[1],
            )
        module = source.module_source(program, lambda name: source.literal(feeds[name], name))
        loads = "values[" in module + example + export
        imports = ["import os", "import tempfile", "", *["import numpy"] * loads]
        imports += [*["import onnxruntime"] * bool(tolerance), "import torch"]
        imports += ["", 'values = numpy.load(os.path.join(os.path.dirname(__file__), "inputs.npz"))'] * loads
        return _SCRIPT.format(imports="\n".join(imports), module=module, example=example, export=export)

    def _options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {**options, **source.dynamic_options(self._program, options.get("dynamo", False))}

    def _inputs(self, prefix: str = "") -> tuple[Any, ...]:
        return tuple(self._feeds.get(prefix + name, self._feeds[name]).clone() for name in self._program["inputs"])

    def _module(self, keep: Any = None) -> Any:
        scope = {"torch": torch, OWN: own_functions, "keep": keep, "values": self._feeds, "__name__": "repro"}
        text = source.module_source(self._program, lambda name: f"values[{name!r}]", keeps=keep is not None)
        exec(compile(text, "<string>", "exec"), scope)
        return scope["Model"]().eval()
