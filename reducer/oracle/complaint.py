"""What the user's check says when it fails. It may say anything, so this stays in the log and out of reports."""

from __future__ import annotations

import re
from typing import NamedTuple

_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n((?:[ \t].*\n)+)[\w.]+(?::\s*(.*))?", re.MULTILINE)
_FRAME = re.compile(r'([^/"\n]*)", (line \d+)')


class Complaint(NamedTuple):
    text: str  # The first line of the last exception's message. Later ones tend to list values.
    place: str = ""  # Where it was raised.


def exception_in(log: str) -> Complaint:
    frames, text = (_TRACEBACK.findall(log) or [("", "")])[-1]
    return Complaint(text, " ".join((_FRAME.findall(frames) or [()])[-1]))


def last_line(log: str) -> Complaint:
    return Complaint("".join(log.strip().splitlines()[-1:]))
