"""Bisect a runtime's releases for the one that broke a repro and the one that fixed it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.progress import Progress
from reducer.bundle import wording
from reducer.bundle.files import Report
from reducer.graph.case import Case
from reducer.jobs.setup.baseline import default_timeout, make_probe
from reducer.jobs.setup.replay import Replay
from reducer.jobs.versions import environments
from reducer.lineup import line_up
from reducer.oracle.outcomes import PASSES, SAME, UNKNOWN, describe
from reducer.oracle.trace import WHOLE_MODEL_REFUSED
from reducer.oracle.verdict import RunOptions
from reducer.sandbox.executor import Executor
from reducer.sandbox.spec import Spec
from reducer.sandbox.worker import Unavailable

TOO_OLD, NOT_INSTALLABLE = "cannot load this opset", "cannot be installed"


def across_releases(replay: Replay, case: Case, chosen: Sequence[str], scratch: Path, progress: Progress) -> Report:
    runtime = Spec.parse(replay.settings.runtime or "")
    if runtime.name not in environments.PACKAGES:
        raise ReducerError(
            f"versions knows the releases of {', '.join(environments.PACKAGES)}, and not of {runtime.name}"
        )
    if odd := [release for release in chosen if not environments.RELEASE.fullmatch(release)]:
        raise ReducerError(f"'{odd[0]}' is not a release; write it like 1.23.2")
    package, made_on = environments.PACKAGES[runtime.name], wording.version(replay.report)
    progress.started(f"{runtime}, on releases of {package}")
    known = {*(chosen or environments.releases(package)), *filter(environments.RELEASE.fullmatch, [made_on])}
    releases, outcomes = sorted(known, key=environments.order), dict[str, str]()

    def outcome(release: str) -> str:
        if release not in outcomes:
            progress.begin(f"install and run {package} {release}")
            outcomes[release] = _run(replay, case, runtime, package, release, scratch)
            progress.note(f"{release}: {outcomes[release]}")
            progress.checked(len(outcomes))
        return outcomes[release]

    for release in chosen:
        outcome(release)
    bad = next((r for r in (*known & {made_on}, releases[-1], *outcomes) if outcome(r) == SAME), None)
    fixed = broken = None
    if bad:
        at = releases.index(bad)
        fixed, broken = boundary(releases[at:], outcome), boundary(releases[at::-1], outcome)
    outcome(releases[-1])
    ran = [release for release in releases if outcomes.get(release) in (PASSES, SAME)]
    upgrade = bool(bad and fixed and outcomes[ran[-1]] == PASSES)
    return {
        "summary": _summary(outcomes, releases, fixed, broken, upgrade),
        "upgrade": upgrade,
        "first_bad": broken and broken[0],
        "first_fixed": fixed and fixed[1],
        "latest": f"{releases[-1]}: {outcomes[releases[-1]]}" + " (of those named)" * bool(chosen),
        "rows": [{"version": release, "outcome": outcomes[release]} for release in releases if release in outcomes],
    }


def boundary(releases: Sequence[str], outcome: Callable[[str], str]) -> tuple[str, str] | None:
    """The last release that fails and the next that passes, going away from the first, which fails.

    A release that does neither is skipped. One that is too old for the model ends the search on that side.
    """
    left, passing = list(releases), False
    while len(left) > 1 + passing:
        at = len(left) // 2 if passing or left[-1] != releases[-1] else len(left) - 1
        result = outcome(left[at])
        if result == SAME:
            left = left[at:]
        elif result == PASSES:
            left, passing = left[: at + 1], True
        elif result == TOO_OLD and not passing:
            left = left[:at]
        else:
            del left[at]
    return (left[0], left[1]) if passing else None


def _run(replay: Replay, case: Case, runtime: Spec, package: str, release: str, scratch: Path) -> str:
    problem = ""
    for old_numpy in (False, True):
        try:
            python = str(environments.interpreter(package, release, old_numpy))
        except environments.NotInstallable:
            return problem or NOT_INSTALLABLE
        against = replay.settings.against
        if against and against.startswith(runtime.backend) and "python=" not in against:
            against += f"{',' if ':' in against else ':'}python={python}"
        settings = replace(
            replay.settings, runtime=str(Spec(runtime.name, {**runtime.settings, "python": python})), against=against
        )
        with Executor(scratch / f"{release}-{old_numpy}") as executor:
            try:
                lineup = line_up(settings, executor, reducing=False)
                probe, signature = make_probe(settings, lineup, executor, scratch), replay.signature(case)
                question = RunOptions(
                    settings.timeout or default_timeout(case, runtime), compare=bool(signature.failure.difference)
                )
                runs = [probe.observe(case, question) for _ in range(settings.repeat or 1)]
            except Unavailable:
                problem = f"{UNKNOWN}: it does not start"
                continue
            except ReducerError:
                return f"{UNKNOWN}: it lacks an option"
        results = [describe(seen, signature, case) for seen in runs]
        refused = any(WHOLE_MODEL_REFUSED.search(failure.message) for failure in runs[0].failures)
        return SAME if SAME in results else TOO_OLD if refused else results[0]
    return problem


def _summary(
    outcomes: dict[str, str],
    releases: list[str],
    fixed: tuple[str, str] | None,
    broken: tuple[str, str] | None,
    upgrade: bool,
) -> str:
    failing = [release for release in releases if outcomes.get(release) == SAME]
    if not failing:
        return "No release that was tried shows this failure here."
    sentences = [f"Upgrade: {releases[-1]} passes." if outcomes[releases[-1]] == PASSES else "Upgrade."] * upgrade
    if fixed:
        sentences.append(f"It was fixed in {fixed[1]}; {fixed[0]} still fails.")
    else:
        sentences.append(f"It still fails in {failing[-1]}, and no later release passes.")
    if broken:
        sentences.append(f"It first fails in {broken[0]}; {broken[1]} passes.")
    else:
        sentences.append(f"It already fails in {failing[0]}, and no earlier release that was tried passes.")
    return " ".join(sentences)
