"""Find the message that identifies a failure, and mask what varies between graphs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from reducer.base.failure import Failure, Kind, Stage
from reducer.sandbox.reply import Reply, Status

NEVER = r"(?!)"  # A pattern that matches nothing.
HIDDEN_PATH, HIDDEN_NAME = "<path>", "<name>"  # These stand for the user's own words in a bundle's messages.
HIDDEN = re.compile(f"{HIDDEN_PATH}|{HIDDEN_NAME}")
_MASK = "\0"
_WILD = "anyHiddenWords"
_TOKEN = re.compile(r"[\w/#@$%](?:[\w./:\-+#@$%~]*[\w/])?")
_SOURCE_FILE = re.compile(r"(?:.*/)?(\w+\.(?:cpp|cc|cu|cuh|h|hpp|py))(?:::?\d+|::\w+)*")
_DTYPE = re.compile(r"(?:k?u?int|b?float|mlfloat|complex|bf|fp|[fiu])(?:4|8|16|32|64|128)(?:e\dm\d\w*|_t)?", re.I)
_QUOTES_AND_PATHS = r"""(?<!\w)'[^'\n]*'(?!\w)|(?<!\w)"[^"\n]*"
    | (?<=hostname=)\S+ | <path> | <name>
    | (?<![\w.])/(?:[\w.+-]+/)+(?![\w.+-]+\.(?:cpp|cc|cu|cuh|h|hpp|py)\b|[\w.+-]+/)[\w.+-]+
"""
_PLACES = r"""\[\w+\.(?:cpp|cc|cu|h)::?[^\]\n]*\] | \ In\ [\w()]+\ at\ \S+?:\d+
    | (?<![\w.])[\w/.+-]+\.(?:cpp|cc|cu|cuh|h|hpp):\d+:?
      # The function's name or signature.
      (?:\ (?:[\w:<>,*&]+\ ){0,4}?[\w~<>]+::[\w:<>~]+(?:,\ [^()]*)?(?:\([^()]*\))+(?:::<lambda\([^()]*\)>)*
         (?:\ const)?(?:\ \[with\ [^\]]*\])?)?
"""
_RAISED_IN = re.compile(r"\s?In ([\w()~]+) at \S+?:\d+")
_SHAPES = r"\[[\w,\ ?*+-]*\] | \{[\w,\ ?*+-]*\}"
_LAST_WORDS = re.compile(r"assert|terminate called|what\(\)|corrupt|free\(\)|malloc|check failed|fatal", re.I)
_REFUSAL = r"not (currently |yet )?supported|unsupported|(does not|no|only) support|not (yet )?implemented|is invalid"
_LOG_CHARACTERS = 20_000


class Refusal(NamedTuple):
    """A node that the runtime will not take, known by its type and name, or by a first output.

    The output may be that of a node whose body holds it.
    """

    message: str
    op: str = ""
    node: str | None = None  # None for every node of the type.
    output: str = ""


class MessageReader:
    """Reads any runtime's messages tolerably. A backend overrides what it knows better. Attributes are patterns."""

    varying = NEVER  # Further text that differs between graphs, in verbose syntax.
    invented_names = NEVER  # The start of a name that the runtime makes up.
    boilerplate = NEVER  # What a message says besides its cause, in verbose syntax.
    logged_line = NEVER  # The start of a line of its logger, which holds no crash's last words.
    entry_start = NEVER  # How a line begins in the user's log, after whatever a CI service has put before it.
    chatter = NEVER  # What only a verbose run logs, and what differs in every run.
    refusals = NEVER  # More ways to say that it does not support something.
    misuse = NEVER  # Those of `refusals` that it also says of a model that is wrong.
    refused_node = NEVER  # With the groups `op` and `node`, in verbose syntax.
    internal_errors = r"internal.error"
    vague = NEVER  # Messages that many different faults give.
    missing = NEVER  # The machine lacks something. A named group says what kind of thing, and matches its name.
    model_refusals = NEVER  # It cannot load any part of the model, as for a too new opset.
    profile_errors = NEVER  # The profile is at fault, and not the model.
    device_faults = NEVER  # A wild access on the device, whose code depends on the address.
    device_names: tuple[str, ...] = ()  # Each message about such a fault holds one of these.
    final_log = ""  # A line that is a failure, even if the runtime goes on.
    fatal_errors = ""  # After one of these, the process cannot be used again.

    def failure(self, reply: Reply) -> Failure | None:
        """None if nothing failed, or if the runtime is not to blame."""
        found = self._failure(reply, self.clean(reply.log))
        return found and replace(found, log=clip(found.log))  # It is clipped last, since the cause may be anywhere.

    def _failure(self, reply: Reply, log: str) -> Failure | None:
        if reply.status in (Status.OK, Status.TIMEOUT) and self.final_log and re.search(self.final_log, log):
            return self.error(Stage.BUILD, "", "", log)
        if reply.status in (Status.OK, Status.MEMORY):
            return None
        if reply.status is Status.TIMEOUT:
            return Failure(Kind.HANG, reply.stage, log=log)
        if reply.status is Status.CRASH:
            lines = (line for line in log.splitlines() if not re.match(self.logged_line, line))
            last = "\n".join(list(filter(_LAST_WORDS.search, lines))[-2:])
            return Failure(Kind.CRASH, reply.stage, reply.code, reply.signal, last, tuple(reply.frames), log=log)
        return self.error(reply.stage, reply.code, reply.message, log)

    def clean(self, log: str) -> str:
        return re.sub(self.chatter, "", without_colours(log), flags=re.MULTILINE)

    def hint(self, failure: Failure) -> str:
        """The part of a failure's text that may name the nodes at fault."""
        return failure.message

    def error(self, stage: Stage, exception: str, message: str, log: str) -> Failure | None:
        return Failure(Kind.ERROR, stage, exception, None, clip(message.strip()), log=log)

    def is_refusal(self, failure: Failure) -> bool:
        """Whether the runtime refuses on purpose: in its parser, or with a message that says what it lacks."""
        if failure.kind is not Kind.ERROR:
            return False
        internal = re.search(self.internal_errors, failure.message, re.IGNORECASE)
        return self.refuses_in_words(failure) or (failure.stage is Stage.PARSE and not internal)

    def refuses_in_words(self, failure: Failure) -> bool:
        said = re.search(f"{_REFUSAL}|{self.refusals}", f"{failure.code} {failure.message}", re.IGNORECASE)
        return failure.kind is Kind.ERROR and bool(said)

    def may_blame_model(self, failure: Failure) -> bool:
        return not self.refuses_in_words(replace(failure, message=re.sub(self.misuse, "", failure.message)))

    def states_a_rule(self, failure: Failure) -> bool:
        return bool(re.search(r"\bmust (be|have)\b|\b(only|not) allowed\b", failure.message))

    def refused(self, failure: Failure, log: str) -> list[Refusal]:
        """The nodes that it names as refused. `log` is less clipped than the failure's."""
        found = self.is_refusal(failure) and re.search(self.refused_node, failure.message, re.VERBOSE)
        return [Refusal(self.cause(failure.message), found["op"], found["node"])] if found else []

    def missing_thing(self, message: str) -> tuple[str, str] | None:
        """The kind and the name of what the machine lacks, such as a locale."""
        found = re.search(self.missing, message)
        return (found.lastgroup, found[found.lastgroup]) if found and found.lastgroup else None

    def is_admission(self, failure: Failure) -> bool:
        """Whether the failure is one that no runtime intends."""
        internal = re.search(self.internal_errors, failure.message, re.IGNORECASE)
        return failure.kind is Kind.CRASH or (failure.kind is Kind.ERROR and bool(internal))

    def is_vague(self, message: str) -> bool:
        return bool(re.search(self.vague, message))

    def refuses_whole_model(self, message: str) -> bool:
        return bool(re.search(self.model_refusals, message, re.IGNORECASE))

    def blames_profile(self, message: str) -> bool:
        return bool(re.search(self.profile_errors, message, re.IGNORECASE))

    def is_device_fault(self, message: str) -> bool:
        return bool(re.search(self.device_faults, message))

    def may_be_cut_off(self, failure: Failure) -> bool:
        return False

    def words(self, message: str, names: Collection[str], ops: Collection[str]) -> list[str]:
        """What remains of a message without names, counters, shapes, addresses and source lines."""
        return _TOKEN.findall(self._mask(_RAISED_IN.sub("", message), names, ops))

    def fits(self, scrubbed: str, message: str, names: Collection[str], ops: Collection[str]) -> bool:
        """Whether a message is the same as one of a bundle, in which some words are hidden."""
        words = self.words(HIDDEN.sub(f" {_WILD} ", scrubbed), names, ops)
        pattern = "".join("(?:\\S+ ){0,8}" if _WILD in word else re.escape(f"{word} ") for word in words)
        return bool(re.fullmatch(pattern, "".join(f"{word} " for word in self.words(message, names, ops))))

    def raised_in(self, message: str) -> list[str]:
        """The functions that a message names at its end, as only the newer releases of a runtime may."""
        return _RAISED_IN.findall(message)

    def readable(self, message: str, names: Collection[str], ops: Collection[str]) -> str:
        return " ".join(re.sub(r"\0(?:[\s,:.+-]*\0)*", "*", self._mask(message, names, ops)).split())

    def cause(self, message: str) -> str:
        """The message's own words on one line, without what would crowd them out of a title."""
        text = " ".join(re.sub(f"{self.boilerplate}\n|{_PLACES}", " ", message, flags=re.VERBOSE).split())
        return (text.removesuffix(")").rstrip() if text.count(")") > text.count("(") else text) or message

    def fragments(self, message: str, names: Collection[str], ops: Collection[str]) -> list[str]:
        """The longest pieces of a message that hold nothing masked, for a script to look for."""
        if self.is_device_fault(message):
            return [word for word in self.device_names if word in message][:1]
        pieces = re.split(r"[\0\n]|\S+\.(?:cpp|cc|cu|cuh|h|hpp|py)\S*", self._mask(message, names, ops))
        stripped = [piece.strip(" ,.:;([") for piece in pieces]
        longest = sorted({piece for piece in stripped if piece and piece in message}, key=lambda p: (-len(p), p))[:2]
        return [piece[:100] for piece in sorted(longest, key=message.index)]

    def without_nested_names(self, message: str) -> str:
        """Put a digit in the place of made-up names that no pattern can describe."""
        return message

    @cached_property
    def _varying(self) -> re.Pattern[str]:
        return re.compile("\n|".join([self.varying, _QUOTES_AND_PATHS, _SHAPES]), re.VERBOSE | re.MULTILINE)

    def _mask(self, message: str, names: Collection[str], ops: Collection[str]) -> str:
        def token(match: re.Match[str]) -> str:
            text = match[0]
            if source := _SOURCE_FILE.fullmatch(text):
                return source[1]
            if text in ops or _DTYPE.fullmatch(text):
                return text
            invented = re.search(r"\d", text) or re.match(self.invented_names, text)
            return _MASK if invented or any(part in names for part in _parts(text)) else text

        for name in _odd_names(message, names):
            message = message.replace(name, "0")  # A digit masks the whole token, with whatever was added to the name.
        # An assertion's text is in quotes, like a name, and says more than its condition.
        message = re.sub(r'&& "([^"\n]*)"', r"&& \n\1\n", self.without_nested_names(message))
        return _TOKEN.sub(token, self._varying.sub(_MASK, message))


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def clip(text: str) -> str:
    half = _LOG_CHARACTERS // 2
    return text if len(text) <= _LOG_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def names_in(text: str, names: Collection[str]) -> list[str]:
    """The names that the text mentions, alone or as part of a derived name, longest first."""
    found = [name for token in _TOKEN.findall(text) for name in _parts(token) if name in names]
    return sorted(dict.fromkeys([*found, *_odd_names(text, names)]), key=len, reverse=True)


def _odd_names(text: str, names: Collection[str]) -> list[str]:
    """Names with spaces, brackets and the like, which no token holds whole."""
    odd = [name for name in names if len(name) > 1 and name in text and not _TOKEN.fullmatch(name)]
    return sorted(odd, key=lambda name: (-len(name), name))


def _parts(token: str) -> Iterator[str]:
    """Every contiguous part of a token, since runtimes derive names by adding prefixes and suffixes."""
    edges = sorted({0, len(token), *(edge for m in re.finditer(r"[\W_]", token[:400]) for edge in m.span())})
    return (token[start:end] for at, start in enumerate(edges) for end in edges[at + 1 :])
