"""Throwaway environments with one release of a runtime each, which are cached."""

from __future__ import annotations

import importlib.util
import re
import shutil
import subprocess
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

import filelock
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from reducer.base.errors import NotInstallable, ReducerError
from reducer.sandbox import system


def is_release(text: str) -> bool:
    """A final release, and not a preview or a local build."""
    try:
        version = Version(text)
    except InvalidVersion:
        return False
    return not (version.is_prerelease or version.local)


def releases(package: str) -> list[str]:
    """Those that the user's package index offers for this interpreter, oldest first."""
    done = subprocess.run([*_pip(), "index", "versions", package], capture_output=True, errors="replace")
    listed = re.search(r"Available versions: (.*)", done.stdout)
    if not listed:
        reason = "".join(done.stderr.strip().splitlines()[-1:])
        raise ReducerError(f"cannot list the releases of {package} ({reason}); name some with --releases")
    return sorted(filter(is_release, listed[1].split(", ")), key=Version)


def interpreter(
    package: str, release: str, old_numpy: bool = False, alone: bool = False, companions: Sequence[str] = ()
) -> Path:
    """`package` may have extras, or come `alone`. Releases from before numpy 2 do not all ask for numpy 1."""
    name = f"{Requirement(package).name}-{release}-py{sys.version_info[0]}{sys.version_info[1]}"
    name = "-".join([name, *companions])
    folder = system.cache_folder() / "environments" / (f"{name}-numpy1" if old_numpy else name)
    python = system.python_in(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        if not ((folder / "complete").exists() and python.exists()):
            shutil.rmtree(folder, ignore_errors=True)
            wanted = [f"{package}=={release}", "numpy<2" if old_numpy else "numpy", *companions]
            wanted += ["--no-deps"] if alone else []
            venv.create(folder, symlinks=not system.WINDOWS)
            install = [*_pip(), "--python", str(python), "install", "-q", "--no-compile", "--prefer-binary", *wanted]
            done = subprocess.run(install, capture_output=True, errors="replace")
            if done.returncode:
                shutil.rmtree(folder, ignore_errors=True)
                raise NotInstallable(" ".join(done.stderr.split())[-200:])
            (folder / "complete").touch()
    return python


def _pip() -> list[str]:
    """One tool lists and installs, so both use the index that the user has set up for it."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    uv = [sys.executable, "-m", "uv"] if importlib.util.find_spec("uv") else list(filter(None, [shutil.which("uv")]))
    if not uv:
        raise ReducerError("versions installs releases with pip, and neither it nor uv is here; install one of them")
    return [*uv, "-q", "tool", "run", "--python", sys.executable, "pip"]
