"""How to start one kind of worker. This is plain data, so it can travel to another machine."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reducer.base.errors import ReducerError
from reducer.sandbox.system import link_folder


@dataclass(frozen=True)
class Launch:
    """Launches with equal `key` share their workers. Paths are looked up on the machine that starts the worker."""

    name: str
    key: str
    program: str  # The module that serves requests.
    driver: str = ""
    task: Mapping[str, Any] = field(default_factory=dict)  # The driver's settings for the known-good model.
    modules: tuple[str, ...] = ()
    python: str | None = None
    devices: tuple[int, ...] = ()  # The GPUs on which its workers take turns.
    environment: Mapping[str, str] = field(default_factory=dict)
    libraries: Mapping[str, str] = field(default_factory=dict)  # For each variable, paths joined by +.
    names: Mapping[str, str] = field(default_factory=dict)  # For each variable, another value that no bundle holds.
    withheld: Mapping[str, str] = field(default_factory=dict)  # The same, for options that only a script reads so.
    lends: tuple[str, ...] = ()  # Pure Python packages of the coordinator's, for an interpreter that lacks them.
    install_hint: str = ""
    final_log: str = ""  # A pattern for a line of the log that settles a job, however long the runtime goes on.
    fatal_errors: str = ""  # A pattern for the errors after which a process cannot be used again.

    @property
    def interpreter(self) -> str:
        if self.python is None:
            return sys.executable
        found = shutil.which(os.path.expanduser(self.python))
        if found is None:
            raise ReducerError(f"{self.name} cannot start: python={self.python} is not a program")
        return os.path.abspath(found)

    def variables(self, scratch: Path, turn: int = 0) -> dict[str, str]:
        """What to add to the environment, for a worker and for `repro.py` alike."""
        added = self.users_variables()
        if self.devices:
            added["CUDA_VISIBLE_DEVICES"] = self._gpu(self.devices[turn % len(self.devices)])
        if self.python and self.lends:
            lent = self._lend(scratch / "packages")
            added["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(lent)]))
        return {**self.environment, **added}

    def users_variables(self) -> dict[str, str]:
        """Those that name the user's own files and modules. Raises if a file is missing."""
        paths = {name: os.pathsep.join(self.library_paths(name)) for name in self.libraries}
        return {**self.names, **paths, **self.withheld}

    def library_paths(self, variable: str) -> list[str]:
        text = os.path.expanduser(self.libraries[variable])
        paths = [text] if os.path.isfile(text) else [os.path.expanduser(path) for path in text.split("+") if path]
        if missing := [path for path in paths if not os.path.isfile(path)]:
            raise ReducerError(f"{self.name} cannot start: the file {missing[0]} does not exist")
        return list(map(os.path.abspath, paths))

    def _gpu(self, device: int) -> str:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return str(device)
        if device >= len(visible.split(",")):
            raise ReducerError(f"{self.name} cannot start: CUDA_VISIBLE_DEVICES={visible} shows no device {device}")
        return visible.split(",")[device]

    def _lend(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        for name in self.lends:
            found = importlib.util.find_spec(name)
            if found and found.origin and not (folder / name).exists():
                link_folder(folder / name, Path(found.origin).parent)
        return folder


def source_of(module: str) -> Path:
    found = importlib.util.find_spec(module)
    if not (found and found.origin):
        raise ReducerError(f"the module {module}, which a backend names as its driver, is not installed")
    return Path(found.origin)


COMMAND = Launch("command", "command", "reducer.sandbox.worker.command")
