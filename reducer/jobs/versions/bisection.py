"""Find the releases of a package between which a failure begins and ends."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from packaging.version import Version

from reducer.base.errors import ReducerError
from reducer.base.progress import Progress
from reducer.bundle.report import Releases
from reducer.jobs.versions import environments
from reducer.oracle.outcomes import Outcome, Result
from reducer.session.settings import Settings


def bisect_releases(
    package: str,
    made_on: str,
    chosen: Sequence[str],
    ready: Collection[str],
    outcome: Callable[[str], Outcome],
    settings: Settings,
    progress: Progress,
    listed: Callable[[], Sequence[str] | None] = lambda: None,
) -> Releases:
    """Among the `chosen` releases, or else all. Those that are `ready` need no installing.

    `listed` gives the releases of a package that is not pip's.
    """
    if odd := [release for release in chosen if release not in ready and not environments.is_release(release)]:
        raise ReducerError(f"'{odd[0]}' is not a release; write it like 1.23.2")
    known = {*(chosen or listed() or environments.releases(package)), *filter(environments.is_release, [made_on])}
    releases, outcomes = sorted(known, key=Version), dict[str, Outcome]()
    untried: set[str] = set()  # For want of time.

    def result(release: str) -> Result:
        if release not in outcomes and outcomes and settings.out_of_time:
            untried.add(release)
            return Result.UNKNOWN
        if release not in outcomes:
            progress.begin(f"{'running' if release in ready else 'installing and running'} {package} {release}")
            outcomes[release] = outcome(release)
            progress.note(f"{release}: {outcomes[release]}")
            progress.checked(len(outcomes))
        return outcomes[release].result

    for release in chosen:
        result(release)
    bad = next((r for r in (*known & {made_on}, releases[-1], *outcomes) if result(r) is Result.SAME), None)
    fixed = broken = None
    if bad:
        at = releases.index(bad)
        fixed, broken = boundary(releases[at:], result), boundary(releases[at::-1], result)
    result(releases[-1])
    results = {release: outcomes[release].result for release in releases if release in outcomes}
    judged = [each for each in results.values() if each in (Result.PASSES, Result.SAME)]
    upgrade = bool(bad and fixed and judged[-1] is Result.PASSES)
    return {
        "summary": _summary(results, fixed, broken, upgrade) if not untried else _cut_short(results),
        "upgrade": upgrade,
        "first_bad": broken[0] if broken and not untried else None,
        "first_fixed": fixed[1] if fixed and not untried else None,
        "latest": f"{releases[-1]}: {outcomes.get(releases[-1], 'not tried')}{' (of those named)' if chosen else ''}",
        "rows": [{"version": release, "outcome": str(outcomes[release])} for release in results],
    }


def boundary(releases: Sequence[str], outcome: Callable[[str], Result]) -> tuple[str, str] | None:
    """The last release that fails and the next that passes, going away from the first, which fails.

    A release that does neither is skipped. One that is too old for the model ends the search on that side.
    """
    left, passing = list(releases), False
    while len(left) > (2 if passing else 1):
        at = len(left) // 2 if passing or left[-1] != releases[-1] else len(left) - 1
        result = outcome(left[at])
        if result is Result.SAME:
            left = left[at:]
        elif result is Result.PASSES:
            left, passing = left[: at + 1], True
        elif result is Result.TOO_OLD and not passing:
            left = left[:at]
        else:
            del left[at]
    return (left[0], left[1]) if passing else None


def _cut_short(results: dict[str, Result]) -> str:
    tried = "; ".join(f"{release}: {result}" for release, result in results.items())
    return f"The time budget ended the search. These releases were tried: {tried}."


def _summary(
    results: dict[str, Result], fixed: tuple[str, str] | None, broken: tuple[str, str] | None, upgrade: bool
) -> str:
    """`results` is in the order of the releases, and ends with the latest."""
    failing, latest = [release for release, result in results.items() if result is Result.SAME], list(results)[-1]
    if not failing:
        return "No release that was tried shows this failure here."
    sentences = []
    if upgrade:
        sentences.append(f"Upgrade: {latest} passes." if results[latest] is Result.PASSES else "Upgrade.")
    if fixed:
        sentences.append(f"It was fixed in {fixed[1]}; {fixed[0]} still fails.")
    if broken:
        sentences.append(f"It first fails in {broken[0]}; {broken[1]} passes.")
    if not (fixed and broken):
        span = failing[0] if len(failing) == 1 else f"{failing[0]} to {failing[-1]}"
        side = "earlier" if fixed else "later" if broken else "other"
        sentences.append(f"It fails in {span}, and no {side} release that was tried passes.")
    return " ".join(sentences)
