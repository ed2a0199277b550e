"""Every finished check, on disk.

The search is deterministic, so resuming is running it again with the answers known. The file holds one JSON
object a line: a header with the format and the run's identity, then `{"key": ..., "value": ...}` entries.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from reducer.base.errors import ReducerError
from reducer.base.files import replacing

FORMAT = 1
_SYNC_SECONDS = 2.0


def identity_of(path: Path) -> str | None:
    """The identity of the run that wrote this journal, if there is a readable one."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline())
        version, identity = int(header["journal"]), str(header["run"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    if version > FORMAT:
        raise ReducerError(f"{path} was written by a newer onnx-reducer (journal format {version}); upgrade to resume")
    return identity


class Journal:
    """Thread-safe. Without a path it is only a cache."""

    def __init__(self, path: Path | None = None, identity: str = "", resume: bool = True) -> None:
        self._entries: dict[str, Any] = {}
        self._path = path
        self._identity = identity
        self._writing = False
        self._lock = threading.Lock()
        self._synced = 0.0
        if resume and path and identity_of(path) == identity:
            for line in path.read_bytes().splitlines()[1:]:
                with contextlib.suppress(ValueError, LookupError, TypeError):  # A line that a crash cut short.
                    entry = json.loads(line)
                    self._entries[entry["key"]] = entry["value"]
        self.resumed = sum(key.startswith(("run ", "first ")) for key in self._entries)

    def start_writing(self) -> None:
        """Until this is called, an earlier run's journal is left alone."""
        if self._path:
            lines = [{"journal": FORMAT, "run": self._identity}]
            lines += [{"key": key, "value": value} for key, value in self._entries.items()]
            with replacing(self._path) as partial:
                partial.write_text("\n".join(map(json.dumps, lines)))
            self._writing = True

    def get(self, key: str) -> Any:
        return self._entries.get(key)

    def put(self, key: str, value: Any) -> None:
        with self._lock:
            self._entries[key] = value
            if self._path and self._writing:
                with self._path.open("a") as file:
                    file.write("\n" + json.dumps({"key": key, "value": value}))
                    file.flush()
                    if time.monotonic() - self._synced > _SYNC_SECONDS:
                        os.fsync(file.fileno())
                        self._synced = time.monotonic()
