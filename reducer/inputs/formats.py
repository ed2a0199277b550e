"""Tell what kind of file holds a value. Raw bytes fit any reading, so they are the last resort."""

from __future__ import annotations

import codecs
import re
from enum import Enum
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.base.files import decoded
from reducer.graph.signatures import LFS_POINTER, PICKLE, WEB_PAGE


class Format(Enum):
    """With their suffixes. Of several files for one input, the format that comes first here is read."""

    NPY = (".npy",)
    PROTO = (".pb",)
    NPZ = (".npz",)
    JSON = (".json",)
    RAW = (".bin", ".dat", ".raw", ".data")
    TEXT = (".txt", ".csv", ".tsv")
    UNKNOWN = ()


_ADVICE = "save the arrays with numpy.savez(path, name=array)"
# No raw tensor starts like these by chance, so they outweigh any suffix.
_SIGNATURES = (
    (LFS_POINTER, "a Git LFS pointer, not the data; run `git lfs pull`"),
    (WEB_PAGE, "a web page, not the data; download the raw file"),
    (rb"\x89PNG\r\n|\xff\xd8\xff.{3}(JFIF|Exif)|GIF8[79]a|RIFF.{4}(WAVE|WEBP)", f"an image or a sound; {_ADVICE}"),
    (rb"\x89HDF\r\n|MATLAB \d\.\d", f"an HDF5 or MATLAB file; {_ADVICE}"),
    (rb'.{4}\0{4}\{"[ -~]{8}', f"a safetensors file; {_ADVICE}"),
)
_SHORT_SIGNATURES = (
    (PICKLE, f"a pickle, which is never loaded; {_ADVICE}"),
    (rb"\x1f\x8b\x08|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd", "compressed; unpack it"),
)
_FOREIGN_SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".mp3", ".flac", ".pt", ".pth", ".pkl", ".tar",
    ".parquet", ".onnx",
)  # fmt: skip
_TEXT_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NUMBER = rb"[-+]?(\d+(\.\d*)?|\.\d+|nan|inf)(e[-+]?\d+)?"


def format_by_suffix(path: Path) -> Format:
    return next((each for each in Format if path.suffix.lower() in each.value), Format.UNKNOWN)


def format_of(path: Path) -> Format:
    """Raise for a format that is known, and not read."""
    with path.open("rb") as file:
        head = file.read(512)
    claimed = format_by_suffix(path)
    if head.startswith(b"\x93NUMPY"):
        return Format.NPY
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return Format.NPZ
    for pattern, kind in _SIGNATURES + (() if claimed is Format.RAW else _SHORT_SIGNATURES):
        if re.match(pattern, head, re.DOTALL):
            raise ReducerError(f"{path} is {kind}")
    if claimed in (Format.NPY, Format.NPZ):
        state = "is damaged, or is not numpy's" if head else "is empty"
        raise ReducerError(f"{path} {state}: it does not start as an {path.suffix} file does")
    if path.suffix.lower() in _FOREIGN_SUFFIXES:
        raise ReducerError(f"{path} is not an .npz file, and {path.suffix} files are not read; {_ADVICE}")
    text = decoded(head).encode() if head.startswith(_TEXT_MARKS) else head
    if claimed in (Format.RAW, Format.UNKNOWN) and _is_text(text, claimed):
        return Format.JSON if text.lstrip()[:1] in b"[{" else Format.TEXT
    return claimed


def _is_text(head: bytes, claimed: Format) -> bool:
    """A short or uniform raw tensor may be printable too, so this takes numbers or a variety of characters."""
    if not re.fullmatch(rb"(#[^\0\n]*\n)*[\t\n\r -~]+", head) or len(head) < (8 if claimed is Format.RAW else 2):
        return False
    numbers = re.match(rb"(?i)[\s\[]*" + _NUMBER + rb"(\s*\Z|[\s,;\[\]]+" + _NUMBER + rb")", head)
    return bool(numbers and re.search(rb"[\s,;]", head)) or (len(head) >= 16 and len(set(head)) > 8)
