"""A runtime with its settings: `NAME[:key=value,...]`."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from reducer.base.errors import ReducerError
from reducer.sandbox.launch import Launch
from reducer.subjects import registry
from reducer.subjects.backend import Backend, Options, Setting, Workload

if TYPE_CHECKING:
    from reducer.graph.case import Case

_PYTHON = Setting(".+", "the path of an interpreter")
# A comma ends a setting, unless it is in quotes, or what follows is a number or a name with a colon, as in shapes.
_ITEM = re.compile(r'(?:"[^"]*"|[^,]|,(?=\d|[^,=]*:))+')
_FILE, _FILE_BACKEND = re.compile(r"(.+?\.py)(?::(.*))?"), "file"  # FILE.py is short for file:path=FILE.py.
TRANSFORM_FILE = "transform-file"  # The backend of `--transform FILE.py`.
_MODEL_PROGRAM, _TRANSFORM_PROGRAM = "reducer.sandbox.worker.models", "reducer.sandbox.worker.transforms"


@dataclass(frozen=True)
class Runtime:
    name: str
    settings: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str, portable: bool = False) -> Runtime:
        """A `portable` one comes from a bundle, which names no library."""
        name, _, rest = text.strip().partition(":")
        settings = {}
        if name not in registry.names() and (file := _FILE.fullmatch(text.strip())):
            name, rest, settings = _FILE_BACKEND, file[2] or "", {"path": file[1]}
        known = cls(name).known_settings
        for item in _ITEM.findall(rest):
            key, _, value = (part.strip() for part in item.partition("="))
            value = value[1:-1] if re.fullmatch(r'".*"', value) else value
            setting = cls(name).setting(key)
            if setting is None:
                raise ReducerError(
                    f"{name} has no setting '{key}'; it has {', '.join(known)}. Put a value with commas in quotes"
                )
            if not re.fullmatch(setting.pattern, value):
                raise ReducerError(f"in '{text}', {key} takes {setting.takes}")
            settings[key] = value
        for key, setting in known.items():
            if setting.required and key not in settings and not portable:
                raise ReducerError(f"{name} needs {key}=, which takes {setting.takes}")
        return cls(name, settings)

    def __str__(self) -> str:
        """As `parse` reads it, which takes a bare FILE.py for a runtime."""
        return self._spelled(self.label if self.name == _FILE_BACKEND and "path" in self.settings else self.name)

    @property
    def shown(self) -> str:
        """As the user writes it after its `flag`."""
        return self._spelled(self.label)

    def _spelled(self, name: str) -> str:
        settings = {key: value for key, value in self.settings.items() if key != "path" or name == self.name}
        items = ",".join(f"{key}={_quoted(value)}" if value else key for key, value in settings.items())
        return f"{name}:{items}" if items else name

    @property
    def label(self) -> str:
        """What the user calls it."""
        path = self.settings.get("path", "FILE.py")
        return path if self.name in (_FILE_BACKEND, TRANSFORM_FILE) and path.endswith(".py") else self.name

    @property
    def backend(self) -> Backend:
        return registry.backend(self.name)

    @property
    def flag(self) -> str:
        """The option that puts it under test."""
        return "--transform" if self.backend.rewrites else "--runtime"

    @property
    def known_settings(self) -> dict[str, Setting]:
        return {"python": _PYTHON, **self.backend.settings}

    def setting(self, key: str) -> Setting | None:
        known = self.known_settings
        other = known.get("KEY") if re.fullmatch(r"[A-Za-z_]\w*(\.\w+)?", key) else None
        return known.get(key) or known.get(re.sub(r"^(\w+)\.[\w.]+$", r"\1.KEY", key)) or other

    def is_at_start(self, key: str) -> bool:
        return bool((setting := self.setting(key)) and setting.at_start)

    @property
    def installed(self) -> bool:
        """Whether our own interpreter has the runtime."""
        return all(importlib.util.find_spec(module) is not None for module in self.backend.modules)

    @property
    def lacks_code(self) -> bool:
        """Whether it comes from a bundle, which leaves out the file or module that it ran."""
        required = (key for key, setting in self.backend.settings.items() if setting.required)
        return self.backend.runs_own_code and not self.settings.keys() >= set(required)

    @property
    def process(self) -> Runtime:
        """The part that decides which workers serve it."""
        libraries = [key for key, setting in self.backend.settings.items() if setting.variable and not setting.per_case]
        keys = ["python", *(["device"] if self.backend.on_gpu else []), *libraries]
        return Runtime(self.name, {key: self.settings[key] for key in keys if key in self.settings})

    @property
    def options(self) -> dict[str, str]:
        """The settings that are not part of `process`. They travel with each case."""
        process = self.process.settings
        return {key: value for key, value in self.settings.items() if key not in process}

    @property
    def portable(self) -> Runtime:
        """The part that means the same on another machine."""
        return Runtime(self.name, {k: v for k, v in self.options.items() if not self.backend.is_local(k, v)})

    @property
    def local_options(self) -> list[str]:
        """The keys of the options that the portable part lacks."""
        return sorted(self.options.keys() - self.portable.settings.keys())

    @property
    def for_script(self) -> Runtime:
        """The portable part, and the settings whose files a script finds through the environment."""
        files = {key: value for key, value in self.settings.items() if (known := self.setting(key)) and known.variable}
        return Runtime(self.name, {**files, **self.portable.settings})

    @cached_property
    def launch(self) -> Launch:
        backend, process = self.backend, self.process
        starting = self.with_options({key: value for key, value in self.options.items() if self.is_at_start(key)})
        python, devices = process.settings.get("python"), process.settings.get("device")
        given = [
            (each, self.settings[k]) for k, each in backend.settings.items() if each.variable and k in self.settings
        ]
        return Launch(
            name=self.label,
            key=str(starting),
            program=_TRANSFORM_PROGRAM if backend.rewrites else _MODEL_PROGRAM,
            driver=backend.driver,
            task=dict(backend.task(starting, Workload())),
            modules=tuple(backend.modules),
            python=python,
            devices=tuple(map(int, devices.split("+"))) if devices else (),
            environment={**backend.environment, **backend.connection(self)},
            libraries={each.variable: value for each, value in given if each.names_files},
            names={each.variable: value for each, value in given if not each.names_files},
            withheld=dict(backend.withheld(self.options)),
            lends=tuple(backend.lends),
            install_hint=_install_hint(backend, python),
            final_log=backend.messages.final_log,
            fatal_errors=backend.messages.fatal_errors,
        )

    def with_options(self, options: Options) -> Runtime:
        return Runtime(self.name, {**self.process.settings, **options})

    def for_case(self, case: Case) -> Runtime:
        """With the case's options, in the names that the case has now."""
        return self.with_options(self.backend.current_options(case))

    def translated(self, name: str) -> Runtime:
        """Another runtime, with those of these settings that it knows."""
        known = Runtime(name).known_settings
        return Runtime(name, {key: value for key, value in self.settings.items() if key in known})

    def is_related(self, other: Runtime) -> bool:
        """Whether one package serves both, so that an interpreter which has one has the other."""
        if self.backend.runs_own_code:
            return self.process == other.process
        return self.backend.driver == other.backend.driver

    def in_process_of(self, other: Runtime) -> Runtime:
        """With the other's interpreter and libraries, if they are related."""
        return other.process.translated(self.name).with_options(self.options) if self.is_related(other) else self

    def describe(self, versions: Mapping[str, str]) -> str:
        return self.backend.summary(versions)


def _install_hint(backend: Backend, python: str | None) -> str:
    pip = f"{python} -m pip install" if python else "pip install"
    if backend.extra and not python:
        return f"The '{backend.extra}' extra of onnx-reducer installs it: {pip} 'onnx-reducer[{backend.extra}]'"
    if backend.without_dependencies:
        return f"Install it with: {pip} --no-deps {backend.package}{' numpy' if python else ''}"
    return f"Install it with: {pip} '{backend.package}'" if backend.package else ""


def _quoted(value: str) -> str:
    return f'"{value}"' if "," in value else value
