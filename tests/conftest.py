import locale
import os
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, settings

from reducer.cli.main import main
from reducer.graph.store import Store
from reducer.sandbox.executor import Executor
from reducer.session.runtimes import default_references
from reducer.tracing.trace import ReferenceRunner

os.environ["ONNX_REDUCE_DEBUG"] = "1"  # In tests, an edit that raises is a failure.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # Shrinking an example that runs a reduction takes many minutes.
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_locale():
    """The evaluator's StringNormalizer sets the process's locale, and with it the default encoding of files."""
    before = locale.setlocale(locale.LC_ALL)
    yield
    locale.setlocale(locale.LC_ALL, before)


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, from the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture(scope="session")
def runner(tmp_path_factory):
    """Warm workers for the tests that drive the parts directly."""
    folder = tmp_path_factory.mktemp("workers")
    with Executor(folder) as executor:
        yield ReferenceRunner(executor, Store(folder / "store"), default_references(), timeout=60)
