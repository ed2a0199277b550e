"""From a driver's source to the parts of a script.

Each of the task's settings becomes its value, or a parameter where the script runs several tasks that differ in it.
What is then no longer used goes.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from reducer.bundle.excerpt.folding import TASK, SettingsFolder, Tasks, is_name, is_setting
from reducer.bundle.excerpt.source import Code, Edit, edited, literal, rewrite


@dataclass(frozen=True)
class Excerpt:
    standard_imports: list[str]
    packages: list[str]  # All else that it imports.
    head: str  # The other imports, and the statements among them.
    body: str
    arguments: list[str]  # For each task, what follows the model and the inputs in a call of `run`.


def excerpt(source: str, tasks: Tasks, entry: str = "run") -> Excerpt:
    """`entry` is the function that the script calls."""
    text = rewrite(rewrite(source, _only_in_workers), lambda code: SettingsFolder(code, tasks).edits())
    text = rewrite(_inline_start(text, entry, once=len(tasks) == 1), lambda code: _unused(code, entry))
    varying = sorted({node.attr for node in ast.walk(ast.parse(text)) if is_setting(node)})
    text = edited(text, list(_signatures(Code(text), varying)))
    code = Code(text)
    standard = [node for node in code.tree.body if _packages(node) and _packages(node) <= sys.stdlib_module_names]
    first = next(node for node in code.tree.body if isinstance(node, ast.FunctionDef))
    head = edited(code.data[: code.lines_of(first)[0]].decode(), [(*code.lines_of(node), "") for node in standard])
    packages = {name for node in ast.walk(code.tree) for name in _packages(node)} - sys.stdlib_module_names
    return Excerpt(
        [ast.unparse(node) for node in standard],
        sorted(packages),
        _spaced(head, 0),
        _spaced(code.data[code.lines_of(first)[0] :].decode(), 2),
        ["".join(f", {name}={literal(task[name])}" for name in varying) for task in tasks],
    )


def joined(first: Excerpt, second: Excerpt) -> Excerpt:
    """Two drivers in one script, which is to call the second with its arguments."""
    lines = first.head.splitlines()
    head = [*lines, *(line for line in second.head.splitlines() if line not in lines or line[:1] in " ")]
    return Excerpt(
        [*first.standard_imports, *second.standard_imports],
        sorted({*first.packages, *second.packages}),
        "\n".join(head),
        f"{first.body}\n\n\n{second.body}",
        second.arguments,
    )


def without_unused_imports(script: str) -> str:
    return rewrite(script, lambda code: _unused(code, only_imports=True))


def _only_in_workers(code: Code) -> Iterator[Edit]:
    for node in code.tree.body:
        if isinstance(node, ast.FunctionDef) and node.name in ("versions", "check", "cannot_execute"):
            yield *code.lines_of(node), ""


def _inline_start(text: str, entry: str, once: bool) -> str:
    """`start` opens `run` if that is called once, so that a script's parent process never starts the runtime."""
    code = Code(text)
    functions = {node.name: node for node in code.tree.body if isinstance(node, ast.FunctionDef)}
    if "start" not in functions:
        return text
    start, run = functions.pop("start"), functions[entry]
    used = _reachable(code, functions, entry) - {entry}
    elsewhere = {name for function in used & functions.keys() for name in _names_in(functions[function])}
    edits = [
        (*code.lines_of(node), f"{' ' * node.col_offset}global {', '.join(shared)}\n" if once and shared else "")
        for node in start.body
        if isinstance(node, ast.Global)
        for shared in [[name for name in node.names if name in elsewhere]]
    ]
    opening = "" if isinstance(start.body[0], ast.Pass) else code.block(start.body, 4 if once else 0, edits)
    if once:
        at = code.lines_of(run.body[ast.get_docstring(run) is not None])[0]
        return edited(text, [(*code.lines_of(start), ""), (at, at, opening)])
    return edited(text, [(*code.lines_of(start), opening)])


def _unused(code: Code, entry: str = "run", only_imports: bool = False) -> Iterator[Edit]:
    functions = {n.name: n for n in code.tree.body if isinstance(n, ast.FunctionDef) and not only_imports}
    used = _reachable(code, functions, entry)
    for node in code.tree.body:
        bound = [(a.asname or a.name).partition(".")[0] for a in getattr(node, "names", ()) if isinstance(a, ast.alias)]
        if isinstance(node, ast.FunctionDef) and not only_imports:
            bound = [node.name]
        elif isinstance(node, ast.Assign) and not only_imports and not _names_in(node.value):
            bound = [ast.unparse(target) for target in node.targets if isinstance(target, ast.Name)]
        if bound and used.isdisjoint(bound):
            yield *code.lines_of(node), ""


def _reachable(code: Code, functions: Mapping[str, ast.FunctionDef], entry: str) -> set[str]:
    """The names that `entry` and the top level use, directly or through these functions. Annotations do not count."""
    roots = [node for node in code.tree.body if node not in functions.values()]
    queue = [entry, *(name for node in roots for name in _names_in(node))]
    for name in queue:
        queue += [other for other in _names_in(functions[name]) if other not in queue] if name in functions else []
    return set(queue)


def _names_in(node: ast.stmt | ast.expr) -> set[str]:
    parts = [*node.decorator_list, *node.args.defaults, *node.body] if isinstance(node, ast.FunctionDef) else [node]
    return {
        inner.id
        for part in parts
        for inner in ast.walk(part)
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load)
    }


def _signatures(code: Code, varying: list[str]) -> Iterator[Edit]:
    """Drop the annotations, and put the settings that vary in the task's place."""
    for node in ast.walk(code.tree):
        if isinstance(node, ast.FunctionDef):
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            kept = [argument for argument in node.args.args if argument.arg != TASK]
            node.args.args = kept if kept == node.args.args else [*kept, *map(ast.arg, varying)]
            yield code.span(node)[0], code.lines_of(node.body[0])[0], f"def {node.name}({ast.unparse(node.args)}):\n"
        elif isinstance(node, ast.Attribute) and is_setting(node):
            yield *code.span(node), node.attr
        elif isinstance(node, ast.Call) and node.args and is_name(node.args[-1], TASK):
            start, end = code.span(node.args[-1])
            if not varying and len(node.args) > 1:
                start = code.span(node.args[-2])[1]
            yield start, end, ", ".join(varying)


def _packages(node: ast.AST) -> set[str]:
    if isinstance(node, ast.ImportFrom):
        return {(node.module or "").partition(".")[0]}
    return {alias.name.partition(".")[0] for alias in node.names} if isinstance(node, ast.Import) else set()


def _spaced(text: str, between: int) -> str:
    """That many empty lines before each statement of the top level that had some, and one at most elsewhere."""
    text = re.sub(r"\n\n+(?=[^\s])", "\n" * (between + 1), text.strip())
    return re.sub(r"  # (noqa: \w+|type: ignore\S*)", "", re.sub(r"\n\n+(?=[ ])", "\n\n", text))
