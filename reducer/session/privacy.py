"""Gather what is the user's in one run, so that it can be kept out of all that is shared."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from reducer.bundle.privacy.own_code import OwnCode
from reducer.bundle.privacy.scrub import Scrubber
from reducer.session.settings import NO_REFERENCE, Settings
from reducer.subjects.runtime import Runtime


def scrubber_for(settings: Settings, files: Iterable[object], shown: Collection[str] = ()) -> Scrubber:
    """`files` are the user's, beside those in the settings. `shown` are names that the bundle holds in any case."""
    specs = (spec for spec in (settings.runtime, settings.against, settings.control) if spec and spec != NO_REFERENCE)
    runtimes = [Runtime.parse(spec) for spec in specs]
    launches = [runtime.launch for runtime in runtimes]
    code = [Path(path) for each in launches for variable in each.libraries for path in each.library_paths(variable)]
    modules = [name for each in runtimes if each.backend.runs_own_code for name in each.launch.names.values()]
    code += [Path(*name.split(".")).with_suffix(".py") for name in modules]
    code += [Path(word) for word in settings.check or () if os.path.isfile(word)]
    theirs = [*files, settings.original, *settings.input_sources, settings.expected, settings.from_log, *code]
    theirs += [value for launch in launches for value in launch.withheld.values()]
    theirs += [value for launch in launches for value in launch.names.values() if os.path.exists(value)]
    is_own = any(runtime.backend.runs_own_code for runtime in runtimes)
    return Scrubber(
        theirs,
        OwnCode.of(code, writes_messages=is_own or settings.external),
        words=[part for name in modules for part in re.findall(r"\w+", name)],
        shown=shown,
        hides_log=is_own,  # The user's code may print anything, and a warning quotes its source.
        hides_frames=is_own and settings.scrub,
    )
