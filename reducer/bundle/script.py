"""Write `repro.py`. It holds only what this failure needs, and foreign text enters it only through `repr`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from reducer.bundle import snippets
from reducer.bundle.inline import rebuilding
from reducer.bundle.privacy import HIDDEN
from reducer.bundle.runners import Runner, runner_for
from reducer.bundle.snippets import fill
from reducer.graph.case import Case
from reducer.graph.tensor import Tensor
from reducer.graph.types import is_container
from reducer.oracle import messages
from reducer.oracle.verdict import Failure
from reducer.sandbox.spec import Spec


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
        same = runtime and reference and runtime.backend == reference.backend == "ort"
        return bool(same and runtime and reference and runtime.python == reference.python and not reference.plugin)

    @property
    def _runner(self) -> Runner:
        assert self.runtime
        others = [self.reference] if self._compares and self._live_reference and self.reference else []
        return runner_for(self.case, self.failure.stage, self.runtime.with_options(self.case.options), *others)

    def script(self) -> str:
        imports = [] if self.command else self._runner.imports
        body = _join(self._command(self.command) if self.command else [*self._runner.parts, self._main()])
        return fill(
            snippets.FRAME,
            needs="the check command" if self.command else self._runner.needs,
            standard=_standard_imports(body + "".join(imports)),
            imports=fill(snippets.IMPORTS, lines="\n    ".join(imports)) if imports else "",
            body=body,
            main="main()" if self.attempts == 1 else f"int(any(main() == 1 for _ in range({self.attempts})))",
        )

    def snippet(self, expected: Mapping[str, Tensor]) -> str | None:
        """The same without files, to paste into an issue. It ends in an exception or a crash while the bug is there."""
        files = None if self.command or (self.runtime and self.runtime.libraries) else rebuilding(self.case, expected)
        if files is None:
            return None
        runner = self._runner
        end = runner.calls[0]
        if self.failure.difference:
            lines = self._main().strip().splitlines()[1:]
            end = "\n".join([*(line[4:] for line in lines if not line.startswith("    return")), "assert not failed"])
        body = _join([f"HERE = Path(tempfile.mkdtemp())\n\n{files}", *runner.parts, end])
        imports = "\n".join(runner.imports)
        return f"{_standard_imports(body + imports)}from pathlib import Path\n\n{imports}\n\n{body}\n"

    def _command(self, command: list[str]) -> list[str]:
        mirrored = not any("{}" in word for word in command)
        call = f"{'run_in_mirror' if mirrored else 'subprocess.run'}(command, timeout={round(self.timeout, 1):g})"
        main = fill(snippets.COMMAND, call=call, status=self._status())
        return [snippets.IN_MIRROR, main] if mirrored else [main]

    def _status(self) -> str:
        if self.failure.kind == "hang":
            return "None"
        return str(
            -(self.failure.number or 0) if self.failure.code.startswith("SIG") else self.failure.code.split()[-1]
        )

    def _main(self) -> str:
        assert self.runtime
        failure, calls = self.failure, self._runner.calls
        built_only = self.runtime.backend == "trt" and failure.stage != "run"
        passed = "built; the engine is not run" if built_only else "ran without failing"
        if failure.kind == "error":
            pieces = messages.fragments(failure.message.replace(HIDDEN, "\n"), self.case.names, self.case.ops)
            # TensorRT writes the whole message only to stderr, which a child process lets us read.
            main = snippets.ERROR_IN_LOG if "trt" in self.runtime.name else snippets.ERROR
            return fill(main, call=calls[0], expected=repr(pieces), passed=passed)
        if failure.kind in ("crash", "hang"):
            timeout = f"{round(self.timeout, 1):g}"
            return fill(snippets.CRASH, call=calls[0], status=self._status(), timeout=timeout, passed=passed)
        assert failure.difference
        name, difference = failure.difference.output, failure.difference
        pick = f"[{name!r}]"
        sequence, _, item = name.rpartition("[")
        if sequence in self.case.outputs and is_container(self.case.outputs[sequence].type):
            pick = f"[{sequence!r}][{item}"
        if not self._compares:
            return fill(snippets.NAN_ALONE, actual=calls[0] + pick)
        expected = calls[1] + pick if self._live_reference else f'np.load(HERE / "expected.npz")[{name!r}]'
        test = {"nan": snippets.NAN_TEST, "mismatch": snippets.CLOSE_TEST}[failure.kind]
        if failure.kind == "mismatch" and not (difference.atol or difference.rtol):
            test = snippets.EQUAL_TEST if failure.code == "values" else snippets.SHAPE_TEST
        test = fill(test, atol=f"{difference.atol:.3g}", rtol=f"{difference.rtol:.3g}")
        return fill(snippets.COMPARE, actual=calls[0] + pick, expected=expected, test=test.strip("\n"))


def _join(parts: list[str]) -> str:
    return "\n\n\n".join(part.strip("\n") for part in parts)


def _standard_imports(code: str) -> str:
    return "".join(
        f"import {name}\n" for name in ("ctypes", "json", "os", "subprocess", "tempfile") if f"{name}." in code
    )
