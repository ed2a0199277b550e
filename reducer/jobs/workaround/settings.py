"""Find one setting of the runtime or the tool with which the whole model works. Each is first tried on the repro."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reducer.base.failure import Stage
from reducer.graph.case import Case
from reducer.graph.scopes import Site
from reducer.jobs.workaround.report import SettingChange
from reducer.jobs.workaround.sites import Sites
from reducer.jobs.workaround.verifier import Verifier
from reducer.search import optimisers
from reducer.search.halving import minimise
from reducer.subjects.backend import Options
from reducer.subjects.runtime import Runtime


def find_setting(verifier: Verifier, whole: Case, repro: Case, sites: Sites, lossy: bool) -> Case | None:
    """Return the model with it. Where a tool is `lossy`, its own settings come before leaving nodes out."""
    oracle = verifier.oracle
    # No option of a builder changes what its parser takes.
    if (runtime := oracle.subject.runtime) is None or oracle.signature.failure.stage is Stage.PARSE:
        return None
    verifier.check_time()
    disabled = (optimisers.disabling(runtime, whole, names) for names in optimisers.culprits(oracle, repro))
    spared, varied = _sparing(verifier, runtime, whole, sites), _varied(verifier, runtime, whole, repro, lossy)
    for group in (disabled, varied, spared) if lossy else (disabled, spared, varied):
        for case in group:
            if verifier.attempt(runtime.with_options(case.options).shown, case).passes:
                return case
    return None


def described(verifier: Verifier, case: Case) -> SettingChange:
    runtime = verifier.oracle.subject.runtime
    assert runtime
    return {
        "runtime": str(runtime.with_options(case.options)),
        "options": dict(case.options),
        "code": runtime.backend.option_code(case.options),
        "seconds": verifier.time(case),
    }


def _varied(verifier: Verifier, runtime: Runtime, whole: Case, repro: Case, lossy: bool) -> Iterator[Case]:
    """A loss that is spread over the model may be cured by a setting that leaves the repro's part of it."""
    for options in verifier.oracle.subject.option_variations(whole):
        verifier.check_time()
        small = repro.replace(options=_changed_alike(repro.options, whole.options, options))
        if lossy or verifier.cures(runtime.with_options(options).shown, small, repro):
            yield whole.replace(options=options)


def _changed_alike(options: Options, before: Options, after: Options) -> Options:
    kept = {key: value for key, value in options.items() if key in after or key not in before}
    return {**kept, **{key: value for key, value in after.items() if before.get(key) != value}}


def _sparing(verifier: Verifier, runtime: Runtime, whole: Case, sites: Sites) -> Iterator[Case]:
    """With the fewest nodes that a tool must leave as they are: the repro's, those around them, or their like."""
    nodes = {place.site: place.node for place in sites.everywhere}

    def spared(chosen: Sequence[Site]) -> Case | None:
        options = runtime.backend.sparing(whole, [nodes[site] for site in chosen]) if chosen else None
        return whole.replace(options=options) if options else None

    def works(chosen: Sequence[Site]) -> bool:
        return verifier.judge(spared(chosen)).passes

    exact = [site for place in sites.ours for site in sites.exact(place.node)]
    if not (first := spared(exact)):
        return
    alike = list(dict.fromkeys(site for place in sites.ours for some in sites.widening(place.node) for site in some))
    for chosen in (exact, sites.around(exact, 3), alike, sites.around(alike, 3)):
        verifier.check_time()
        if works(chosen) and (case := spared(minimise(chosen, verifier.trimming(works)))):
            yield case
            return
    yield first  # So that it is listed as tried.
