"""The releases of onnxruntime-web, through the user's own npm and its settings."""

from __future__ import annotations

import json
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from reducer.base.errors import NotInstallable, ReducerError
from reducer.sandbox.system import cache_folder

PACKAGE = "onnxruntime-web"
_FIRST_WITH_MODULES = (1, 19)


def releases() -> list[str]:
    done = _npm("view", PACKAGE, "versions", "--json")
    if done.returncode:
        reason = "".join(done.stderr.strip().splitlines()[:1])
        raise ReducerError(f"cannot list the releases of {PACKAGE} ({reason}); name some with --releases")
    final = (text for text in json.loads(done.stdout) if text.replace(".", "").isdigit())
    return [text for text in final if tuple(map(int, text.split("."))) >= _FIRST_WITH_MODULES]


def fetch(release: str) -> Path:
    """A folder with the files that a browser loads. None of the package's own scripts is run."""
    folder = cache_folder() / "npm" / f"{PACKAGE}-{release}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            done = _npm("pack", f"{PACKAGE}@{release}", "--ignore-scripts", "--pack-destination", scratch)
            if done.returncode:
                raise NotInstallable(" ".join(done.stderr.split())[:200])
            (unpacked := Path(scratch, "dist")).mkdir()
            with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
                for member in archive:
                    is_loaded = member.name.startswith("package/dist/") and member.name.endswith((".mjs", ".wasm"))
                    if is_loaded and member.isfile() and (content := archive.extractfile(member)):
                        (unpacked / Path(member.name).name).write_bytes(content.read())
            if not folder.exists():  # Another process may have been quicker.
                unpacked.rename(folder)
    return folder


def _npm(*words: str) -> subprocess.CompletedProcess[str]:
    if not (program := shutil.which("npm")):
        raise ReducerError("versions fetches onnxruntime-web with npm, which is not here; install Node.js")
    return subprocess.run([program, *words], capture_output=True, encoding="utf-8", errors="replace")
