"""Write a recorded program as Python. Only names of torch and literal values enter it, whoever made the program."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ...sandbox.worker.exports import AFTER, OWN, Call, Program
from .sizes import OPERATORS

_BINARY = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "and": "&", "or": "|", "xor": "^", "gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==",
    "ne": "!=",
}  # fmt: skip
_METHOD = "torch.Tensor."
_FUNCTION = re.compile(rf"torch(\.\w+)+|{OWN}\[\d+\]", re.ASCII)
_TOUCHES_FILES = re.compile(r"\.(save|load|from_file|_print)\b")
_MOST_WRITTEN = 64  # Elements of a tensor. A larger one is loaded from a file.


class Unsafe(ValueError):
    """The program holds something that no recorded one does."""


def require_tensor_functions(program: Program) -> None:
    """For a program from a bundle, which may be a stranger's."""
    known = {id(each) for listed in torch.overrides.get_overridable_functions().values() for each in listed}
    for name in {call["function"] for call in program["calls"]} - {AFTER}:
        found, last = torch, name.rpartition(".")[2]
        for part in name.split(".")[1:]:
            found = getattr(found, part, None)
        is_operator = name.startswith("torch.ops.aten.") and "__" not in name
        is_native = any(found is getattr(home, last, 0) for home in (torch._C._VariableFunctions, torch._C._nn))
        is_method = re.fullmatch(r"torch\.Tensor\.([a-zA-Z]\w*)(\.__get__)?", name)
        if not (id(found) in known or is_operator or is_native or is_method) or _TOUCHES_FILES.search(name):
            raise Unsafe(f"the program calls {name}, which is not one of torch's functions on tensors")


def module_source(program: Program, constant: Callable[[str], str], keeps: bool = False) -> str:
    """The class `Model`. `constant` gives the code for a constant's value. With `keeps`, it calls `keep` on each."""
    names = {name: f"x{at}" for at, name in enumerate(program["inputs"])}
    lines, parameters = ["class Model(torch.nn.Module):"], ", ".join(["self", *names.values()])
    if program["constants"]:
        lines += ["    def __init__(self):", "        super().__init__()"]
        lines += [f'        self.register_buffer("w{at}", {constant(n)})' for at, n in enumerate(program["constants"])]
        lines += [""]
    names.update({name: f"self.w{at}" for at, name in enumerate(program["constants"])})
    lines += [f"    def forward({parameters}):", *(f"        {line}" for line in _body(program, names, keeps))]
    return "\n".join(lines)


def _body(program: Program, names: dict[str, str], keeps: bool) -> Iterator[str]:
    calls, fresh = program["calls"], (f"y{at}" for at in range(1 << 30))
    roots: dict[str, str] = {}  # For each view, the tensor whose memory it shares.
    for call in (call for call in calls if call["is_view"] or call["returns"] == "nothing"):
        first = call["inputs"][call["writes"] or 0]
        roots.update(dict.fromkeys(call["outputs"], roots.get(first, first)))
    written = {at: call["inputs"][call["writes"]] for at, call in enumerate(calls) if call["writes"] is not None}
    last_write = {roots.get(name, name): at for at, name in written.items()}
    for name in [name for name in names if name in last_write]:
        yield f"{(copy := next(fresh))} = {names[name]}.clone()"
        names[name] = copy
    results = {}
    for at, call in enumerate(calls):
        operands = [names[name] for name in call["inputs"]]
        if call["returns"] == "nothing":
            names[call["outputs"][0]] = operands[call["writes"] or 0]
            yield from [] if call["function"] == AFTER else [_expression(call, operands)]
        else:
            names.update({name: next(fresh) for name in call["outputs"] if name})
            targets = ", ".join(names[name] if name else "_" for name in call["outputs"])
            comma = "," * (call["returns"] == "tuple" and len(call["outputs"]) == 1)
            yield f"{targets}{comma} = {_expression(call, operands)}"
        for name in filter(None, call["outputs"]):
            if keeps:
                yield f"keep({name!r}, {names[name]})"
            if name in program["outputs"] and last_write.get(roots.get(name, name), -1) > at:
                results[name] = next(fresh)
                yield f"{results[name]} = {names[name]}.clone()"
    yield f"return {', '.join(results.get(name, names[name]) for name in program['outputs'])}"


def _expression(call: Call, operands: Sequence[str]) -> str:
    name = call["function"]
    if not (_FUNCTION.fullmatch(name) and all(key.isidentifier() for key in call["kwargs"])):
        raise Unsafe(f"the program calls {name!r} in a way that no recorded one does")
    args = [_value(each, operands) for each in call["args"]]
    named = [f"{key}={_value(value, operands)}" for key, value in call["kwargs"].items()]
    if not name.startswith(_METHOD):
        return f"{name}({', '.join([*args, *named])})"
    method, bare = name[len(_METHOD) :], name[len(_METHOD) :].strip("_")
    if method.endswith(".__get__"):
        return f"{args[0]}.{method.partition('.')[0]}"
    if bare in ("getitem", "setitem"):
        index = call["args"][1]
        parts = index["tuple"] if isinstance(index, dict) and len(index.get("tuple", ())) > 1 else [index]
        return f"{args[0]}[{', '.join(_index(each, operands) for each in parts)}]" + "".join(
            f" = {x}" for x in args[2:]
        )
    is_plain = len(args) == 2 and not named and (method == bare or method.startswith("__"))
    if is_plain and bare in _BINARY:
        return f"{args[0]} {_BINARY[bare]} {args[1]}"
    if is_plain and bare[0] == "r" and bare[1:] in _BINARY:
        return f"{f'({args[1]})' if args[1][0] == '-' else args[1]} {_BINARY[bare[1:]]} {args[0]}"
    return f"{args[0]}.{method}({', '.join([*args[1:], *named])})"


def _index(value: Any, operands: Sequence[str]) -> str:
    if not (isinstance(value, dict) and "slice" in value):
        return _value(value, operands)
    start, stop, step = ("" if each is None else _value(each, operands) for each in value["slice"])
    return f"{start}:{stop}" + f":{step}" * bool(step)


def _value(value: Any, operands: Sequence[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_value(each, operands) for each in value)}]"
    if not isinstance(value, dict):
        return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
    if "tensor" in value:
        return str(operands[value["tensor"]])
    if "size" in value:
        return f"{operands[value['size']]}.shape[{int(value['axis'])}]"
    if value.get("operator") in OPERATORS.values():
        left, right = (_value(each, operands) for each in value["of"])
        return f"({left} {value['operator']} {right})"
    if re.fullmatch(r"\.\.\.|torch\.\w+", value.get("name", "")):
        return str(value["name"])
    for kind in (kind for kind in ("tuple", "slice", "complex") if kind in value):
        items = _value(list(value[kind]), operands)[1:-1]
        return f"({items}{',' * (len(value[kind]) == 1)})" if kind == "tuple" else f"{kind}({items})"
    raise Unsafe("the program has an argument that no recorded one has")


def literal(tensor: Any, key: str) -> str:
    """Code for the tensor. A large one is `key` among the `values` that the script loads."""
    shape, flat = repr(tuple(tensor.shape)), tensor.flatten()
    dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
    if not flat.any() or bool((flat == 1).all()):
        return f"torch.{'ones' if flat.any() else 'zeros'}({shape}{dtype})"
    if tensor.is_complex() or (flat.numel() > _MOST_WRITTEN and not bool((flat == flat[0]).all())):
        return f"torch.from_numpy(values[{key!r}])" + (".bfloat16()" if tensor.dtype == torch.bfloat16 else "")
    if flat.numel() > 1 and bool((flat == flat[0]).all()):
        return f"torch.full({shape}, {_numbers(flat[0])}{dtype})"
    return f"torch.tensor({_numbers(tensor)}{dtype})"


def _numbers(tensor: Any) -> str:
    if tensor.dim():
        return f"[{', '.join(map(_numbers, tensor))}]"
    number = tensor.item()
    return _value(float(str(tensor.numpy()[()])) if tensor.dtype == torch.float32 else number, ())


def dynamic_options(program: Program, dynamo: bool) -> dict[str, Any]:
    """The options that name a program's inputs and their dynamic axes."""
    names = [f"x{at}" for at in range(len(program["inputs"]))]
    symbols = list(dict.fromkeys(dim for dims in program["dims"].values() for dim in dims if dim))
    axes = [
        {axis: f"n{symbols.index(dim)}" for axis, dim in enumerate(program["dims"].get(name, ())) if dim}
        for name in program["inputs"]
    ]
    by_name = {name: each for name, each in zip(names, axes) if each}
    dynamic = {"dynamic_shapes": tuple(each or None for each in axes)} if dynamo else {"dynamic_axes": by_name}
    return {"input_names": names, **(dynamic if by_name else {})}


def keywords(options: Mapping[str, Any]) -> str:
    if not all(key.isidentifier() for key in options):
        raise Unsafe("the export has an option that torch does not")
    return ", ".join(f"{key}={value!r}" for key, value in options.items())
