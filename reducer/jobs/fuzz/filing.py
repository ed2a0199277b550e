"""Reduce a suspect, and keep its bundle if it is a bug that is not known yet."""

from __future__ import annotations

import itertools
import logging
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.progress import Progress
from reducer.bundle.archive import write_documents
from reducer.bundle.report import PRIVATE, Report, read_private, write_json
from reducer.bundle.workspace import Workspace
from reducer.graph.profile import shape_flags
from reducer.graph.save import self_contained
from reducer.jobs.fuzz import needs
from reducer.jobs.fuzz.identity import Bug, read_bugs
from reducer.jobs.fuzz.tester import Tester
from reducer.jobs.fuzz.triage import Suspect, Triage
from reducer.jobs.fuzz.trial import OF_CAUSE, Tally, Trial
from reducer.jobs.reduce.reduction import Reduction
from reducer.sandbox.executor import ClusterLost
from reducer.sandbox.process import Unavailable
from reducer.search.optimisers import culprits
from reducer.session.session import Session

_log = logging.getLogger(__name__)
_SECONDS, _LEAST_SECONDS = 30.0, 2.0
# Where builds are slow, the share of the time left that one search gets. One node is small enough as it is.
_SHARE_FOR_ONE_NODE, _SHARE = 1 / 200, 1 / 16


class Filing:
    def __init__(self, tester: Tester, triage: Triage, workspace: Workspace) -> None:
        self.reports = read_bugs(workspace.folder)
        self._tester, self._triage = tester, triage
        self._folder, self._staging = workspace.folder, workspace.scratch / "finding"

    def file(self, suspect: Suspect) -> Path | None:
        """The new bundle's folder, if there is one."""
        [trial] = needs.simplified(self._tester, [suspect.trial], [suspect.spare])
        shutil.rmtree(self._staging, ignore_errors=True)
        with Workspace(self._staging) as workspace:
            reduction = Reduction(self._session(trial, workspace), workspace)
            try:
                report = reduction.run(self_contained(trial.case))
            except (ClusterLost, Unavailable):
                raise
            except ReducerError as error:
                _log.info("not reduced: %s", error)
                self._triage.settle(replace(trial, outcome=Tally.NOT_REPRODUCED), suspect.bug)
                return None
            finally:
                self._tester.expect_a_verification()
            if not self._is_new(suspect, trial, reduction, report):
                return None
            workspace.journal.unlink()
            shutil.rmtree(self._staging / "side-findings", ignore_errors=True)
            write_json(self._staging / PRIVATE, {**read_private(self._staging), "side_findings": []})
            write_documents(self._staging, report, reduction.result)
        bug = Bug.of(report)
        slug = re.sub(r"\W+", "-", f"{bug.failure.kind} {' '.join(sorted(bug.core)[:4])}").lower()
        numbered = (self._folder / f"{number:03}-{slug}" for number in itertools.count(len(self.reports) + 1))
        target = self._staging.rename(next(path for path in numbered if not path.exists()))
        self.reports[target] = report
        return target

    def _is_new(self, suspect: Suspect, trial: Trial, reduction: Reduction, report: Report) -> bool:
        """Complete the report with what tells this bug from others, and settle the trial."""
        triage, outcome = self._triage, OF_CAUSE[report["cause"]["kind"]]
        small = replace(trial, case=reduction.result, failure=Bug.of(report).failure)
        if self._tester.packer and suspect.bug and suspect.bug.needs is not None:  # It saves a build.
            needed = suspect.bug.needs
        else:
            [(needed, _)] = needs.needs_of(self._tester, [small])
        cures = culprits(reduction.oracle, small.case) if outcome is Tally.FAILED else []
        report |= {"optimisers": cures, "needs": sorted(needed), "side_findings": []}
        bug = Bug.of(report)
        if outcome is not Tally.FAILED:
            triage.settle(replace(small, outcome=outcome, remark=report["cause"]["summary"]), bug)
            if outcome not in (Tally.ROUNDING, Tally.OVERFLOW):  # Other values may show a bug in the same graph.
                triage.remember(bug, outcome)
            return False
        if known := triage.settles_as(small, bug):
            triage.remember(bug, Tally.KNOWN)
        else:
            triage.settle(replace(small, outcome=Tally.NEW), bug)
            triage.remember(bug, Tally.NEW)
        if suspect.bug and (suspect.bug.ops, suspect.bug.failure.code) != (bug.ops, bug.failure.code):
            triage.remember(suspect.bug, Tally.KNOWN)
        return not known

    def _session(self, trial: Trial, workspace: Workspace) -> Session:
        tester, case = self._tester, trial.case
        session, left = tester.panel.session_for(trial), tester.deadline - time.monotonic()
        seconds = max(_LEAST_SECONDS, left)
        if tester.packer:
            seconds *= _SHARE_FOR_ONE_NODE if needs.is_one_node(case) else _SHARE
        bounds = [flag.partition("=")[2] for flag in shape_flags(case)] if case.profiles else [None, None, None]
        settings = replace(
            session.settings,
            inputs={name: feed.array() for name, feed in case.feeds.items()},
            min_shapes=bounds[0],
            opt_shapes=bounds[1],
            max_shapes=bounds[2],
            started=time.monotonic(),
            time_budget=min(seconds, _SECONDS),
            timeout=tester.timeout if tester.packer else session.settings.timeout,
            keep_names=bool(tester.packer),  # It saves a build, and the names are only the generator's.
        )
        runtimes = replace(session.runtimes, tested=tester.runtime.with_options(case.options))
        return Session.open(settings, runtimes, session.executor, Progress(), workspace.scratch)
