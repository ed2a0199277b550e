"""Hold the user's model against the outputs in `--expected`."""

from __future__ import annotations

from collections.abc import Sequence

from reducer.base.errors import ReferenceMissesRecord
from reducer.bundle import causes
from reducer.bundle.passes import Basis
from reducer.graph.case import Case
from reducer.judge.evidence import Reason
from reducer.judge.recorded import against_record, read_recorded, why_missed
from reducer.session.further import FurtherChecks
from reducer.session.original import Attempt, OriginalRuns


def departing_sample(runs: OriginalRuns, samples: Sequence[Case], first: int) -> int | Attempt:
    """The position of one that fails, for which the reference can stand in for the record.

    If all match the record, an attempt that fails with real rounding. If there is none, this raises.
    """
    expected = runs.session.settings.expected
    assert expected is not None
    records, passes = read_recorded(expected, samples[0], len(samples), runs.session.progress.note), []
    for at in dict.fromkeys([first, *range(len(samples))]):
        seen = against_record(runs.judge, samples[at], records[at], runs.timeout)
        if seen is None:
            return at
        if not seen.failures:
            passes.append(seen)
        elif answer := why_missed(runs.judge, samples[at], records[at], runs.timeout):
            raise ReferenceMissesRecord(causes.record(answer), seen.failures[0], answer.reason is Reason.TRAINING_MODE)
        else:
            return at
    further, attempt = FurtherChecks(runs, samples, passes), Attempt(runs.judge, samples[0], passes[0], None)
    if found := further.as_written(attempt):
        return found
    raise further.ending(attempt, Basis.RECORD)
