"""What is exported: the user's script, or a module that Python has passed. This module imports nothing heavy."""

from __future__ import annotations

import contextlib
import json
import marshal
import pickle
import sys
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any

from reducer.base.errors import ReducerError
from reducer.bundle.report import REPORT
from reducer.session.settings import Settings


@dataclass(frozen=True)
class Module:
    module: Any
    args: Any
    options: Mapping[str, Any] = field(default_factory=dict)  # Keywords of torch.onnx.export.

    def save(self, path: Path) -> None:
        """A class that is in no installed package goes along as code, since the worker may not be able to import it."""
        import cloudpickle

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, value: object) -> Any:
                """cloudpickle would drop the name of the file that the code is in."""
                if isinstance(value, CodeType):
                    return marshal.loads, (marshal.dumps(value),)
                return super().reducer_override(value)

        homes = {sys.modules.get(type(each).__module__) for each in self.module.modules()}
        with contextlib.ExitStack() as stack, path.open("wb") as file:
            for home in (home for home in homes if home and "-packages" not in getattr(home, "__file__", "-packages")):
                cloudpickle.register_pickle_by_value(home)
                stack.callback(cloudpickle.unregister_pickle_by_value, home)
            pickle.dump(sys.path, file)
            try:
                Pickler(file).dump({**self.options, "model": self.module, "args": self.args})
            except (pickle.PicklingError, TypeError, RuntimeError) as error:
                raise ReducerError(
                    f"the module cannot be sent to a worker ({error}); give a script that exports it instead"
                ) from None


Source = Path | Module


def is_export(model: object, settings: Settings) -> bool:
    """Whether this is a module, a Python file, or a command such as optimum-cli. Otherwise it is an ONNX model."""
    if isinstance(model, Module) or (isinstance(model, Path) and (model.suffix == ".py" or _is_command(model))):
        return True
    if settings.script_args:
        raise ReducerError(f"the words after -- are for an export script, and {model} is not a Python file")
    if settings.python and not (isinstance(model, Path) and (model.is_dir() or model.suffix == ".zip")):
        raise ReducerError("--python runs an export script; for a runtime, write --runtime NAME:python=PATH")
    return False


def _is_command(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") if path.is_file() else contextlib.nullcontext() as file:
        if (
            path.suffix.lower() == ".exe"
        ):  # On Windows, pip puts a command's script into a zip at the end of a launcher.
            return zipfile.is_zipfile(path)
        return bool(file and (start := file.read(300)).startswith(b"#!") and b"python" in start)
    return False


def read_member(bundle: Path, name: str) -> bytes:
    if bundle.is_dir():
        return (bundle / name).read_bytes()
    with zipfile.ZipFile(bundle) as archive:
        return archive.read(name)


def is_export_bundle(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile):
        return (path.is_dir() or path.suffix.lower() == ".zip") and "export" in json.loads(read_member(path, REPORT))
    return False
