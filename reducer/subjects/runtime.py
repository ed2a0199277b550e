"""A runtime with its settings: `NAME[:key=value,...]`."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from reducer.base.errors import ReducerError
from reducer.sandbox.launch import Launch
from reducer.subjects import registry
from reducer.subjects.backend import Backend, Options, Setting, Workload

_PYTHON = Setting(".+", "the path of an interpreter")
_MODEL_PROGRAM = "reducer.sandbox.worker.models"


@dataclass(frozen=True)
class Runtime:
    name: str
    settings: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str, portable: bool = False) -> Runtime:
        """A `portable` one comes from a bundle, which names no library."""
        name, _, rest = text.strip().partition(":")
        known, settings = cls(name).known_settings, {}
        for item in filter(None, rest.split(",")):
            key, _, value = (part.strip() for part in item.partition("="))
            setting = cls(name).setting(key)
            if setting is None:
                raise ReducerError(f"{name} has no setting '{key}'; it has {', '.join(known)}")
            if not re.fullmatch(setting.pattern, value):
                raise ReducerError(f"in '{text}', {key} takes {setting.takes}")
            settings[key] = value
        for key, setting in known.items():
            if setting.required and key not in settings and not portable:
                raise ReducerError(f"{name} needs {key}=, which takes {setting.takes}")
        return cls(name, settings)

    def __str__(self) -> str:
        items = ",".join(f"{key}={value}" if value else key for key, value in self.settings.items())
        return f"{self.name}:{items}" if items else self.name

    @property
    def backend(self) -> Backend:
        return registry.backend(self.name)

    @property
    def known_settings(self) -> dict[str, Setting]:
        return {"python": _PYTHON, **self.backend.settings}

    def setting(self, key: str) -> Setting | None:
        known = self.known_settings
        return known.get(key) or known.get(re.sub(r"^(\w+)\.[\w.]+$", r"\1.KEY", key))

    @property
    def installed(self) -> bool:
        """In our own interpreter."""
        return all(importlib.util.find_spec(module) is not None for module in self.backend.modules)

    @property
    def process(self) -> Runtime:
        """The part that decides which workers serve it."""
        libraries = [key for key, setting in self.backend.settings.items() if setting.variable]
        keys = ["python", *(["device"] if self.backend.on_gpu else []), *libraries]
        return Runtime(self.name, {key: self.settings[key] for key in keys if key in self.settings})

    @property
    def options(self) -> dict[str, str]:
        """The rest, which travels with each case."""
        process = self.process.settings
        return {key: value for key, value in self.settings.items() if key not in process}

    @property
    def portable(self) -> Runtime:
        """The part that means the same on another machine."""
        return Runtime(self.name, {k: v for k, v in self.options.items() if not self.backend.is_local(k, v)})

    @cached_property
    def launch(self) -> Launch:
        backend, process = self.backend, self.process
        python, devices = process.settings.get("python"), process.settings.get("device")
        return Launch(
            name=self.name,
            key=str(process),
            program=_MODEL_PROGRAM,
            driver=backend.driver,
            task=dict(backend.task(process, Workload())),
            python=python,
            devices=tuple(map(int, devices.split("+"))) if devices else (),
            environment=dict(backend.environment),
            libraries={
                s.variable: self.settings[k] for k, s in backend.settings.items() if s.variable and k in self.settings
            },
            lends=tuple(backend.lends),
            install_hint=f"The '{backend.extra}' extra of onnx-reducer installs it."
            if backend.extra and not python
            else "",
            fatal_errors=backend.messages.fatal_errors,
        )

    def with_options(self, options: Options) -> Runtime:
        return Runtime(self.name, {**self.process.settings, **options})

    def translated(self, name: str) -> Runtime:
        """Another runtime, with those of these settings that it knows."""
        known = Runtime(name).known_settings
        return Runtime(name, {key: value for key, value in self.settings.items() if key in known})

    def is_related(self, other: Runtime) -> bool:
        """Whether one package serves both, so that an interpreter which has one has the other."""
        return self.backend.driver == other.backend.driver

    def in_process_of(self, other: Runtime) -> Runtime:
        """With the other's interpreter and libraries, if they are related."""
        return other.process.translated(self.name).with_options(self.options) if self.is_related(other) else self

    def describe(self, versions: Mapping[str, str]) -> str:
        releases = [f"{module} {versions[module]}" for module in self.backend.modules if module in versions]
        return ", ".join([*releases, *filter(None, [versions.get("gpu")])])
