"""Open a bundle's folder or zip. Bundles come from strangers, so nothing that one names is run."""

from __future__ import annotations

import shutil
import zipfile
import zlib
from pathlib import Path

from reducer.base.errors import ReducerError
from reducer.bundle.report import EARLIER, ORIGINAL, REPORT, Report, parse_report

_REPLAYED_FILES = (REPORT, "model.onnx", "model.onnx.data", "inputs.npz", ORIGINAL, EARLIER)


def open_bundle(path: Path, scratch: Path) -> tuple[Path, Report]:
    """The folder that holds its files, and its report."""
    if not path.exists():
        raise ReducerError(f"{path} does not exist")
    folder = path if path.is_dir() else _unpack(path, scratch / "bundle")
    if not (folder / REPORT).is_file():
        raise ReducerError(f"{path} holds no {REPORT}, so it is not a bundle; to check a model, name its file")
    return folder, parse_report((folder / REPORT).read_bytes(), f"{REPORT} in {path}")


def _unpack(path: Path, folder: Path) -> Path:
    """Copy out the few files that a replay reads, under names of our own choosing."""
    folder.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(info.filename).name: info for info in reversed(archive.infolist())}
            wanted = {name: members[name] for name in _REPLAYED_FILES if name in members}
            if sum(info.file_size for info in wanted.values()) > shutil.disk_usage(folder).free // 2:
                raise ReducerError(f"{path} unpacks to more than half of the free disk space")
            for name, info in wanted.items():
                with archive.open(info) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ReducerError(f"{path} is not a readable zip file: {error}") from None
    return folder
