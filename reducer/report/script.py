"""Write `repro.py`. It holds only what this failure needs, and foreign text enters it only through `repr`."""

from __future__ import annotations

from dataclasses import dataclass
from string import Template

from onnx import TensorProto

from reducer.model.case import Case
from reducer.model.types import element_type, is_container
from reducer.oracle import messages
from reducer.oracle.verdict import Failure
from reducer.report import snippets
from reducer.runtimes.tensors import NUMPY_TYPES
from reducer.sandbox.spec import RUNTIMES, Spec

_ORT_LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}


@dataclass(frozen=True)
class Repro:
    """What a script must do to show the failure."""

    case: Case
    failure: Failure
    runtime: Spec | None
    reference: Spec | None
    command: list[str] | None
    timeout: float
    attempts: int

    @property
    def needs_expected(self) -> bool:
        """Whether the reference's outputs are stored, because the runtime's package cannot compute them."""
        return self._compares and not self._live_reference

    @property
    def _compares(self) -> bool:
        return self.failure.kind in ("nan", "mismatch") and self.reference is not None

    @property
    def _live_reference(self) -> bool:
        runtime, reference = self.runtime, self.reference
        return bool(
            runtime
            and reference
            and runtime.backend == reference.backend == "ort"
            and runtime.python == reference.python
        )

    def script(self) -> str:
        imports: list[str] = []
        if self.command:
            parts = self._command(self.command)
        else:
            assert self.runtime
            imports, parts = {"ort": self._ort, "trt": self._trt, "reference": self._reference}[self.runtime.backend]()
            parts.append(self._main())
        body = "\n\n\n".join(part.strip("\n") for part in parts)
        standard = [
            name for name in ("ctypes", "os", "subprocess", "tempfile") if f"{name}." in body + "".join(imports)
        ]
        return _fill(
            snippets.FRAME,
            needs="the check command" if self.command else "numpy and " + imports[-1].split()[1].split(".")[0],
            standard="".join(f"import {name}\n" for name in standard),
            imports=_fill(snippets.IMPORTS, lines="\n    ".join(imports)) if imports else "",
            body=body,
            main="main()" if self.attempts == 1 else f"int(any(main() == 1 for _ in range({self.attempts})))",
        )

    def _command(self, command: list[str]) -> list[str]:
        mirrored = not any("{}" in word for word in command)
        call = f"{'run_in_mirror' if mirrored else 'subprocess.run'}(command, timeout={round(self.timeout, 1):g})"
        main = _fill(snippets.COMMAND, command=repr(command), call=call, status=self._status())
        return [snippets.IN_MIRROR, main] if mirrored else [main]

    def _status(self) -> str:
        if self.failure.kind == "hang":
            return "None"
        return str(
            -(self.failure.number or 0) if self.failure.code.startswith("SIG") else self.failure.code.split()[-1]
        )

    def _ort(self) -> tuple[list[str], list[str]]:
        assert self.runtime
        case = self.case
        gpu = self.runtime.on_gpu or bool(self._compares and self.reference and self.reference.on_gpu)
        types = [feed.dtype for feed in case.feeds.values()] + [element_type(v.type) for v in case.outputs.values()]
        exotic = any(dtype not in (*NUMPY_TYPES, TensorProto.STRING, 0) for dtype in types)
        raw = {name: feed.dtype for name, feed in case.feeds.items() if feed.dtype not in NUMPY_TYPES}
        run = _fill(
            snippets.ORT_RUN,
            preload='    if hasattr(ort, "preload_dlls"):\n        ort.preload_dlls()\n' * gpu,
            execute="return run_raw(session, inputs)" if exotic else snippets.ORT_EXECUTE,
        )
        parts = [_fill(snippets.ORT_RAW, types=repr(raw))] * exotic
        imports = [
            'os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")',
            "import numpy as np",
            "import onnxruntime as ort",
        ]
        return imports, [*parts, run]

    def _trt(self) -> tuple[list[str], list[str]]:
        assert self.runtime
        case, lines = self.case, []
        if "workspace" in case.options:
            lines.append(
                f"config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, {case.options['workspace']} << 20)"
            )
        if case.options.get("tf32") == "0":
            lines.append("config.clear_flag(trt.BuilderFlag.TF32)")
        if case.dynamic or any(feed.dtype in (TensorProto.INT32, TensorProto.INT64) for feed in case.feeds.values()):
            profiles = {} if "static" in case.options else case.profiles
            lines.append(_fill(snippets.TRT_PROFILE, ranges=repr({name: tuple(p) for name, p in profiles.items()})))
        run = _fill(snippets.TRT_RUN, configure="".join(f"    {line.strip()}\n" for line in lines))
        return ["import numpy as np", f"import {RUNTIMES[self.runtime.name].config['module']} as trt"], [run]

    def _reference(self) -> tuple[list[str], list[str]]:
        return ["import numpy as np", "import onnx.reference"], [snippets.REFERENCE_RUN]

    def _call(self, spec: Spec) -> str:
        if spec.backend != "ort":
            return "run()"
        provider = RUNTIMES[spec.name].config["provider"]
        level = f"ort.GraphOptimizationLevel.ORT_{_ORT_LEVELS[spec.options.get('opt', 'all')]}"
        options = f', use_tf32="{spec.options["tf32"]}"' if "tf32" in spec.options else ""
        return f'run("{provider}", {level}{options})'

    def _main(self) -> str:
        assert self.runtime
        failure, call = self.failure, self._call(self.runtime.with_options(self.case.options))
        passed = "built; the engine is not run" if self.runtime.backend == "trt" else "ran without failing"
        if failure.kind == "error":
            pieces = messages.fragments(failure.message, self.case.names, self.case.ops)
            # TensorRT writes the whole message only to stderr, which a child process lets us read.
            main = snippets.ERROR_IN_LOG if self.runtime.backend == "trt" else snippets.ERROR
            return _fill(main, call=call, expected=repr(pieces), passed=passed)
        if failure.kind in ("crash", "hang"):
            return _fill(
                snippets.CRASH, call=call, status=self._status(), timeout=f"{round(self.timeout, 1):g}", passed=passed
            )
        assert failure.difference
        name, difference = failure.difference.output, failure.difference
        pick = f"[{name!r}]"
        sequence, _, item = name.rpartition("[")
        if sequence in self.case.outputs and is_container(self.case.outputs[sequence].type):
            pick = f"[{sequence!r}][{item}"
        if not self._compares:
            return _fill(snippets.NAN_ALONE, actual=call + pick)
        assert self.reference
        expected = (
            self._call(self.reference) + pick if self._live_reference else f'np.load(HERE / "expected.npz")[{name!r}]'
        )
        test = {"nan": snippets.NAN_TEST, "mismatch": snippets.CLOSE_TEST}[failure.kind]
        if failure.kind == "mismatch" and not (difference.atol or difference.rtol):
            test = snippets.EQUAL_TEST if failure.code == "values" else snippets.SHAPE_TEST
        test = _fill(test, atol=f"{difference.atol:.3g}", rtol=f"{difference.rtol:.3g}")
        return _fill(snippets.COMPARE, actual=call + pick, expected=expected, test=test.strip("\n"))


def _fill(template: str, **values: str) -> str:
    return Template(template).substitute(values)
