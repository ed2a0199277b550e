"""A small network, its honest conversions, and mistakes in them."""

import numpy as np
import onnx
from onnx import numpy_helper

from tests.helpers import noise, parse

FEEDS = {"x": noise(64, 32)}
PRECISIONS = ("fp32", "fp16", "dynamic", "qdq")


def weights():
    random = np.random.default_rng(1)
    shapes = {"w1": (32, 64), "b1": (64,), "w2": (64, 10), "b2": (10,)}
    return {name: np.float32(random.normal(0, 0.4, shape)) for name, shape in shapes.items()}


def _rounded(name, value, peak):
    """The nodes and the constants that put a tensor through int8."""
    nodes = f"{name}_q = QuantizeLinear({value}, {name}_s, zero)  {name} = DequantizeLinear({name}_q, {name}_s, zero)"
    return nodes, {f"{name}_s": np.float32(peak / 127)}


def network(precision="fp32", **changes):
    """Each keyword gives the function that spoils a weight before it is converted."""
    true = weights()
    held = {name: np.float32(changes.get(name, np.asarray)(value.copy())) for name, value in true.items()}
    first, nodes, last = "x", [], "y"
    if precision == "fp16":
        held = {name: np.float16(value) for name, value in held.items()}
        first, nodes, last = "half", ["half = Cast<to = 10>(x)"], "result"
    for n, source, result in ((1, first, "sum"), (2, "hidden", last)):
        product = f"[mm{n}] p{n} = MatMul({source}, w{n})"
        if precision in ("dynamic", "qdq"):
            step = np.float32(abs(held[f"w{n}"]).max() / 127)
            held |= {f"i{n}": np.int8(np.round(held.pop(f"w{n}") / step)), f"step{n}": step}
        if precision == "dynamic":
            product = f"""q{n}, s{n}, z{n} = DynamicQuantizeLinear({source})  k{n} = Mul(s{n}, step{n})
                [mm{n}] m{n} = MatMulInteger(q{n}, i{n}, z{n})  f{n} = Cast<to = 1>(m{n})  p{n} = Mul(f{n}, k{n})"""
        if precision == "qdq":
            seen = FEEDS["x"] if n == 1 else np.maximum(FEEDS["x"] @ true["w1"] + true["b1"], 0)
            rounding, constants = _rounded(f"in{n}", source, abs(seen).max())
            held |= {**constants, "zero": np.int8(0)}
            product = f"{rounding}  w{n} = DequantizeLinear(i{n}, step{n})  [mm{n}] p{n} = MatMul(in{n}, w{n})"
        nodes += [product, f"[add{n}] {result} = Add(p{n}, b{n})", *["hidden = Relu(sum)"] * (n == 1)]
    nodes += ["y = Cast<to = 1>(result)"] * (precision == "fp16")
    model = parse(f"g (float[64,32] x) => (float[64,10] y) {{ {'  '.join(nodes)} }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in held.items())
    return model


def save_pair(folder, precision, **changes):
    """Returns the arguments that compare the two."""
    onnx.save(network(), folder / "original.onnx")
    onnx.save(network(precision, **changes), folder / "converted.onnx")
    np.savez(folder / "inputs.npz", **FEEDS)
    return [folder / "converted.onnx", "--against", folder / "original.onnx", "--inputs", folder / "inputs.npz"]
