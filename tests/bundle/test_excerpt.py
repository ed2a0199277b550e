"""An excerpt must do what its driver does, whatever the settings."""

from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from reducer.bundle.excerpt.cutting import excerpt

DRIVER = '''"""Says nothing in a script."""

from __future__ import annotations

import math
import os

base: int


def start(task) -> None:
    global base
    base = 10


def versions(task):
    return {"os": os.name}


def twice(values: list, task) -> list:
    return [*values, base, task.word] * 2


def run(model: str, inputs: dict, task) -> list:
    task.stage("build")
    seen: list = [f"{task.word}|{model}"]
    # A comment on the first branch.
    if task.number > 2 and model:
        seen.append(getattr(math, task.function)(task.number))
    elif task.flag:
        task.stage("run")
    elif inputs or task.number:
        seen.append("third")
    else:
        seen.append(task.word if task.items else len(seen))
    for key, value in task.items.items():
        if task.flag or key in inputs:
            seen.append((key, value))
    if task.flag:
        task.stage("worker")
    seen.append(sorted([2, -3], key=task.nothing))
    return twice(seen, task) if task.flag else seen
'''
TASKS = st.fixed_dictionaries(
    {
        "word": st.text(max_size=4) | st.sampled_from(['"""', "\\", "task.word", "{x}", "\n\n\n"]),
        "number": st.integers(0, 4),
        "flag": st.booleans(),
        "function": st.sampled_from(["sqrt", "exp"]),
        "items": st.dictionaries(st.sampled_from("abc"), st.integers(0, 9)),
        "nothing": st.none(),
    }
)


@settings(max_examples=120)
@given(st.lists(TASKS, min_size=1, max_size=2), st.sampled_from([{}, {"a": 1}]))
def test_an_excerpt_computes_what_the_driver_does(tasks, inputs):
    whole, part, cut = {}, {"inputs": inputs}, excerpt(DRIVER, tasks)
    exec(DRIVER, whole)
    exec("\n".join([*cut.standard_imports, cut.head, cut.body]), part)
    for task, arguments in zip(tasks, cut.arguments, strict=True):
        given = SimpleNamespace(stage=lambda _: None, **task)
        whole["start"](given)
        assert eval(f"run('m', inputs{arguments})", part) == whole["run"]("m", inputs, given)


def test_what_the_settings_rule_out_is_gone():
    cut = excerpt(DRIVER, [{"word": "w", "number": 0, "flag": False, "function": "exp", "items": {}, "nothing": None}])
    assert cut.standard_imports == [] and not any(
        word in cut.body for word in ("task", "twice", "math", "comment", "key")
    )
