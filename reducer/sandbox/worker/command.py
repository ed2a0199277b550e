"""The program that runs a command, which so gets a worker's timeout and memory limit."""

from __future__ import annotations

import os
import subprocess

from .protocol import Channel, Config, Request, Result


class Program:
    def __init__(self, config: Config) -> None:
        pass

    def start(self) -> dict[str, str]:
        return {}

    def handle(self, request: Request, channel: Channel) -> Result:
        process = subprocess.Popen(request["argv"], cwd=request["cwd"], env={**os.environ, **request.get("env", {})})
        channel.stage("run")
        return {"status": process.wait()}
