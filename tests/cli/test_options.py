import inspect
from dataclasses import replace

import onnx
import pytest

import reducer
from reducer.cli.arguments import parse, settings_of
from reducer.session.options import OPTIONS
from reducer.session.samples import identity
from reducer.session.settings import Settings

KEYWORDS = [name for name, option in OPTIONS.items() if option.keyword]


@pytest.fixture
def received(monkeypatch):
    """The values that reach Settings, before it checks them against each other."""
    seen = {}

    def stop(**given):
        seen.update(given)
        raise NotImplementedError

    monkeypatch.setattr(Settings, "of_user", stop)
    return seen


@pytest.mark.parametrize("name", [name for name, option in OPTIONS.items() if option.flags])
def test_each_flag_reaches_settings_in_each_of_its_commands(name, received):
    option = OPTIONS[name]
    words = [] if option.argparse.get("action") == "store_true" else [option.argparse.get("choices", ["3"])[0]]
    assert option.commands and option.help
    for command in option.commands:
        for flag in option.flags:
            received.clear()
            with pytest.raises(NotImplementedError):
                settings_of(parse([command, *([] if command == "fuzz" else ["model"]), flag, *words]), print)
            assert received[name] != getattr(Settings, name)


@pytest.mark.parametrize("name", KEYWORDS)
def test_each_keyword_is_listed_and_reaches_settings(name, received):
    assert inspect.signature(reducer.reduce).parameters[name].default == getattr(Settings(), name)
    with pytest.raises(NotImplementedError):
        reducer.reduce("model", **{name: "3"})
    assert received[name] in ("3", ["3"], ("3",), 3 << 20)


@pytest.mark.parametrize("name", ["runtmie", "until"])
def test_an_unknown_keyword_is_a_type_error(name):
    with pytest.raises(TypeError, match=rf"reduce\(\) got an unexpected keyword argument '{name}'"):
        reducer.reduce("model", **{name: None})


def test_a_range_may_include_zero_or_not():
    assert Settings(atol=0).atol == 0
    with pytest.raises(reducer.ReducerError, match="--atol must be zero or a positive number"):
        Settings(atol=float("nan"))
    with pytest.raises(reducer.ReducerError, match="--time-budget must be a positive number"):
        Settings(time_budget=0)


def test_the_identity_is_that_of_earlier_releases_and_ignores_the_pace():
    class Case:
        key, original = "case", None

        def model(self):
            return onnx.ModelProto()

    settings = Settings(
        against="none", val_range=["[0,1]"], ignore_fail_code=[2], fail="error", fail_regex=["a"], fail_code=[1],
        atol=0.1, rtol=0.2, shapes="x:2", min_shapes="x:1", max_shapes="x:3", seed=4, timeout=5.0, until="build",
    )  # fmt: skip
    hurried = replace(settings, jobs=2, memory=1, time_budget=1, repeat=2, ray="local", keep_names=True, scrub=True)
    assert (
        identity([Case()], settings, {})
        == identity([Case()], hurried, {})
        == "c0c75fe21711dfb75c62f2ebe3fa5e3b7db5fbc4"
    )
