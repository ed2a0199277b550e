"""The user's check command. It runs below a worker, which gives it a timeout and a memory limit."""

from __future__ import annotations

import os
import subprocess

from .protocol import Channel, Message


class Runtime:
    def __init__(self, config: Message) -> None:
        pass

    def start(self) -> dict[str, str]:
        return {}

    def handle(self, request: Message, channel: Channel) -> Message:
        process = subprocess.Popen(request["argv"], cwd=request["cwd"], env={**os.environ, **request.get("env", {})})
        channel.stage("run")
        return {"status": process.wait()}
