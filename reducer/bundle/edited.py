"""Write a document again without losing what the user has typed into it."""

from __future__ import annotations

import difflib
import hashlib
import itertools
import re
from pathlib import Path

from reducer.base.files import decoded, write_text

EDITED_COPY = r".+\.edited-\d+\.\w+"
_STAMP = re.compile(r"(?:<!--|#) unedited: (\w+)(?: -->)?\n?\Z")


def write_merged(path: Path, text: str, earlier: str | None) -> None:
    """Make in the file the changes that lead from `earlier`, which we last wrote there, to `text`."""
    theirs = decoded(path.read_bytes()) if path.is_file() and not path.is_symlink() else earlier
    write_text(path, text if earlier is None or theirs in (None, earlier) else merged(earlier, str(theirs), text))


def merged(earlier: str, theirs: str, ours: str) -> str:
    """Merge two sets of changes by lines. Where both changed a line, the user's version stands before ours."""
    base = earlier.splitlines()
    (their_lines, their_cuts), (our_lines, our_cuts) = (_changes(base, side.splitlines()) for side in (theirs, ours))
    lines = []
    for at in range(len(base) + 1):
        added = their_lines.get(at, [])
        lines += [*added, *(our_lines.get(at, []) if our_lines.get(at) != added else [])]
        lines += base[at : at + 1] if at not in their_cuts | our_cuts else []
    return "\n".join([*lines, ""])


def _changes(base: list[str], side: list[str]) -> tuple[dict[int, list[str]], set[int]]:
    """The lines that are added before each line of the base, and the lines of the base that are gone."""
    steps = [step for step in difflib.SequenceMatcher(None, base, side, False).get_opcodes() if step[0] != "equal"]
    added = {start: side[first:last] for _, start, _, first, last in steps}
    return added, {at for _, start, end, _, _ in steps for at in range(start, end)}


def write_stamped(path: Path, text: str) -> None:
    """Write a text that ends with its own digest. A file that no longer matches its digest is kept beside it."""
    if path.is_file() and not _is_as_written(theirs := decoded(path.read_bytes())) and theirs != text:
        copies = (path.with_suffix(f".edited-{number}{path.suffix}") for number in itertools.count(1))
        path.rename(next(copy for copy in copies if not copy.exists()))
    stamp = f"unedited: {_digest(text)}"
    write_text(path, text + (f"# {stamp}\n" if path.suffix == ".py" else f"<!-- {stamp} -->\n"))


def without_stamp(text: str) -> str:
    return _STAMP.sub("", text)


def _is_as_written(text: str) -> bool:
    return (stamp := _STAMP.search(text)) is not None and stamp[1] == _digest(without_stamp(text))


def _digest(text: str) -> str:
    """In letters, so that no search for the user's numbers can meet one in it."""
    digest = hashlib.sha1(" ".join(text.split()).encode(errors="replace")).hexdigest()[:16]
    return digest.translate(str.maketrans("0123456789", "ghijklmnop"))
