"""Sizes, counts and lengths of text, as people type and read them."""

from __future__ import annotations

import re

from reducer.base.errors import ReducerError

MIB = 1 << 20


def parse_bytes(text: str) -> int:
    """Read `512M`, `4G` or `1.5GiB`. A bare number is MiB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([KMGT]?)(i?B)?", text.strip(), re.IGNORECASE)
    if not match:
        raise ReducerError(f"'{text}' is not a size; write it like 512M or 4G")
    prefix = match[2].upper() or ("" if match[3] else "M")
    return int(float(match[1]) * 1024 ** ("", "K", "M", "G", "T").index(prefix))


def format_bytes(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.2f} GB"


def format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def shortened(text: str, most: int) -> str:
    """A long text ends in dots, at the end of a word if it has any."""
    return text if len(text) <= most else f"{text[: most - 4].rsplit(' ', 1)[0]} ..."


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.995 else f"{100 * share:,.0f}%" if share < 100 else "many times"
