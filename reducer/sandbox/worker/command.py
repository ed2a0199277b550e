"""The program that runs a command, which so gets a worker's timeout and memory limit."""

from __future__ import annotations

import os
import subprocess
import threading
from typing import IO

from .protocol import Channel, Config, Request, Result

LOG_BYTES = 1 << 18  # As much of a log as is ever read.
_DRAIN_SECONDS = 1.0  # What the command left running may hold its pipe open.


class Program:
    def __init__(self, config: Config) -> None:
        pass

    def start(self) -> dict[str, str]:
        return {}

    def handle(self, request: Request, channel: Channel) -> Result:
        process = subprocess.Popen(
            request["argv"],
            bufsize=0,
            cwd=request["cwd"],
            env={**os.environ, **request.get("env", {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        channel.stage("run")
        tail = bytearray()
        reader = threading.Thread(target=_copy_ends, args=(process.stdout, tail), daemon=True)
        reader.start()
        status = process.wait()
        reader.join(_DRAIN_SECONDS)
        os.write(2, bytes(tail))
        return {"status": status}


def _copy_ends(pipe: IO[bytes], tail: bytearray) -> None:
    """The start of the output goes to the log at once. Of the rest, only the end is kept."""
    written = 0
    with pipe:
        while chunk := pipe.read(1 << 16):
            if written < LOG_BYTES:
                written += os.write(2, chunk)
            else:
                tail += chunk
                del tail[:-LOG_BYTES]
