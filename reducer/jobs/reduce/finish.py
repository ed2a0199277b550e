"""Write the best case, verify the files as written, and add all that makes them fit to file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.bundle import private, trtexec
from reducer.bundle.archive import write_documents
from reducer.bundle.files import Report, write_private
from reducer.bundle.privacy import Scrubber, anonymous, leftovers
from reducer.bundle.script import Repro
from reducer.bundle.text import graph_text
from reducer.bundle.writer import Bundle
from reducer.graph.case import Case
from reducer.graph.facts import Candidate
from reducer.graph.load import load_model
from reducer.inputs.fit import read_inputs
from reducer.jobs.setup.baseline import Baseline
from reducer.jobs.setup.settings import Settings
from reducer.oracle import findings
from reducer.oracle.oracle import Oracle, SideFinding
from reducer.oracle.runtime_probe import RuntimeProbe
from reducer.oracle.signature import Signature
from reducer.oracle.verdict import Failure
from reducer.sandbox.spec import Spec
from reducer.search.nearest import nearest_passing

_START_SECONDS = 30.0


def check_min_good(settings: Settings, folder: Path) -> None:
    if not isinstance(settings.min_good, bool):
        path = Path(settings.min_good)
        if taken := next((file for file in (path, path.with_suffix(".npz")) if file.exists()), None):
            raise ReducerError(f"--min-good would overwrite {taken}; remove it, or choose another name")
        if path.parent.resolve() == folder.resolve() or not path.parent.is_dir():
            raise ReducerError(f"--min-good cannot write into {path.parent}; name another folder, or no file at all")


class Handover:
    def __init__(
        self,
        settings: Settings,
        runtime: Spec | None,
        oracle: Oracle,
        baseline: Baseline,
        bundle: Bundle,
        scrubber: Scrubber,
    ) -> None:
        self._settings = settings
        self._runtime = runtime
        self._oracle = oracle
        self._tracer = oracle.tracer
        self._baseline = baseline
        self._bundle = bundle
        self._scrubber = scrubber
        self._snippet: str | None = None

    def write_and_verify(self, case: Case) -> Failure | None:
        """Judge the files as written, in processes that have seen nothing else."""
        folder, oracle, store = self._bundle.folder, self._oracle, self._tracer.store
        self._bundle.write_finished(case)
        written = Case.of(load_model(folder / "model.onnx", store))
        feeds = {name: store.put(array) for name, array in read_inputs(folder / "inputs.npz", written).items()}
        written = written.replace(feeds=feeds, profiles=case.profiles, options=case.options)
        question = replace(oracle.question, fresh=True, timeout=self._baseline.timeout)
        attempts = 2 * oracle.repeats - 1
        runs = (oracle.signature.find(oracle.probe.observe(written, question), written) for _ in range(attempts))
        failure = next(filter(None, runs), None)
        if failure and self._settings.predicate is None:
            probe = oracle.probe if isinstance(oracle.probe, RuntimeProbe) else None
            command = list(self._settings.check) if self._settings.check else None
            public = self._scrubber.failure(failure)
            repro = Repro(
                written, public, self._runtime, probe.reference if probe else None, command, question.timeout, attempts
            )
            expected = (
                probe.expected(written, replace(question, fresh=False)) if probe and repro.needs_expected else None
            )
            self._bundle.write_script(repro.script(), expected.outputs if expected else {})
            self._snippet = repro.snippet(expected.outputs if expected else {})
            if self._runtime:
                self._run_script(self._runtime, question.timeout * (attempts + 1) + _START_SECONDS)
        return failure

    def finish(self, report: Report, history: Sequence[Candidate], failure: Failure) -> None:
        """Complete the report in place, and write what is made from it."""
        settings, oracle, folder, case = self._settings, self._oracle, self._bundle.folder, history[-1].case
        if isinstance(oracle.probe, RuntimeProbe):
            found = findings.gather(oracle.probe, self._tracer, case, failure, self._baseline.timeout)
            report |= self._scrubber.fields(found)
        left = leftovers(case)
        report |= {
            "graph": graph_text(case),
            "commands": self._commands(case),
            "snippet": self._snippet,
            "keep_names": settings.keep_names,
            "privacy": left,
            "withheld": settings.scrub
            and bool(left["values"] or (not settings.keep_names and left["names"] + left["metadata"])),
            "side_findings": [
                {
                    "signature": self._scrubber.text(anonymous(self._public(f), self._baseline.case)),
                    "nodes": f.case.size.nodes,
                }
                for f in oracle.side_findings
            ],
        }
        mine: Report = {
            "nodes": private.original_nodes(case),
            "names": dict(case.aliases),
            "check": settings.check and list(settings.check),
            "log": failure.log,
            "side_findings": private.write_side_findings(folder, oracle.side_findings, self._runtime, settings),
        }
        if settings.min_good:
            good = nearest_passing(history, oracle)
            path = None if isinstance(settings.min_good, bool) else Path(settings.min_good)
            mine["min_good"] = good and str(self._bundle.write_min_good(good, path))
        write_private(folder, mine)
        write_documents(folder, report, case)

    def _public(self, finding: SideFinding) -> Signature:
        return replace(finding.signature, failure=self._scrubber.failure(finding.signature.failure))

    def _commands(self, case: Case) -> list[str]:
        if self._runtime is None:
            return (
                ["python repro.py CHECK_COMMAND..."]
                if self._settings.check
                else ["# Run your predicate on model.onnx."]
            )
        script = "".join(f"{variable}=PATH " for variable in self._runtime.libraries) + "python repro.py"
        return [script, trtexec.command(case, self._runtime)] if "trt" in self._runtime.name else [script]

    def _run_script(self, runtime: Spec, timeout: float) -> None:
        reply = self._tracer.executor.run_script(runtime, self._bundle.folder, timeout)
        if reply.result.get("status") != 1:
            said = "".join(f"\n  {line}" for line in reply.log.strip().splitlines()[-5:])
            script = self._bundle.folder / "repro.py"
            raise ReducerError(f"the reduced model fails in our worker, but not when {script} runs it{said}")
