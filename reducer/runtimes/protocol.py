"""What a backend is, and how it talks to the coordinator."""

from __future__ import annotations

import json
import os
from typing import Any, Dict, Protocol

Message = Dict[str, Any]

# Candidates name their weights by paths relative to the file system's root. Runtimes refuse absolute
# paths, `..` and links that lead outside the model's folder, but any file lies below this folder.
DATA_ROOT = "/"


class Rejected(Exception):
    """The runtime under test reported an error without raising one."""


class Channel:
    """Sends events at once and unbuffered, so that they survive a crash."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def send(self, event: str, **fields: Any) -> None:
        # The leading newline ends a line that a killed process left unfinished.
        data = ("\n" + json.dumps({"event": event, **fields}) + "\n").encode()
        while data:
            data = data[os.write(self._descriptor, data) :]

    def stage(self, name: str) -> None:
        """Mark the start of `parse`, `build` or `run`, or of `worker`: our own code, whose errors are ours."""
        self.send("stage", name=name)


class Backend(Protocol):
    """The constructor imports the runtime and must not touch a GPU, because the process forks after it."""

    def start(self) -> dict[str, str]:
        """Prove on a known-good model that the runtime works, and return its versions."""

    def handle(self, request: Message, channel: Channel) -> Message:
        """Serve one request. An exception is reported with the stage in which it was raised."""


def read_model(request: Message) -> bytes:
    with open(request["model"], "rb") as file:
        return file.read()
