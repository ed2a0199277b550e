"""`workaround` for precision on the zoo's models, with checks that do not use it.

    python -m benchmarks.precision minilm ZOO OUT   beside a prefix, a suffix and ONNX Runtime's own rankings
    python -m benchmarks.precision t5 ZOO OUT       in true fp16, and converted again with the list

Every fourth sentence is withheld from the command altogether.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.reference
import onnxruntime as ort

from benchmarks.precision_gpu import BAR, cosine
from benchmarks.zoo import Feed, sort_nodes

_BAR = 0.995


class Sentences:
    def __init__(self, home: Path) -> None:
        files = sorted((home / "sentences").glob("*.npz"))
        self.home, self.given = home, [file for at, file in enumerate(files) if at % 4 != 3]
        self.feeds: list[Feed] = [dict(np.load(file)) for file in files]
        session = ort.InferenceSession(home / "fp32.onnx")
        self._expected = [session.run(None, feed)[0] for feed in self.feeds]

    def cosines(self, session: Any) -> Iterator[float]:
        return (cosine(session.run(None, f)[0], e) for f, e in zip(self.feeds, self._expected, strict=True))

    def show(self, label: str, session: Any) -> None:
        found = np.array(list(self.cosines(session)))
        print(f"{label}: worst cosine {found.min():.6f} of all, {found[3::4].min():.6f} of the withheld", flush=True)

    def mended(self, model: str, out: Path, *flags: str) -> Any:
        words = [self.home / model, "--against", self.home / "fp32.onnx", "-o", out, "--json", *flags]
        words += [word for file in self.given for word in ("--inputs", file)]
        started = time.monotonic()
        command = [sys.executable, "-m", "reducer", "workaround", *map(str, words)]
        found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["precision"]
        print(f"ours: {found['kept']} of {found['of']} nodes, in {time.monotonic() - started:.0f} s", flush=True)
        return found


def restored(quantised: onnx.ModelProto, original: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> Any:
    """A session in which these nodes of the original replace those that make the same tensors."""
    model = onnx.ModelProto.FromString(quantised.SerializeToString())
    wanted, read = {node.output[0]: node for node in nodes}, {name for node in nodes for name in node.input}
    for node in model.graph.node:
        if node.output[0] in wanted:
            node.CopyFrom(wanted[node.output[0]])
            node.ClearField("name")
    model.graph.initializer.extend(tensor for tensor in original.graph.initializer if tensor.name in read)
    return ort.InferenceSession(model.SerializeToString())


def by_signal_to_noise(sentences: Sentences, nodes: Sequence[onnx.NodeProto]) -> dict[str, list[float]]:
    """The two figures of `qdq_loss_debug`, for each node. It pairs only QDQ tensors itself, so these go by name."""
    tool, values = import_module("onnxruntime.quantization.qdq_loss_debug"), []
    with tempfile.TemporaryDirectory() as folder:
        for name in ("fp32.onnx", "int8.onnx"):
            tool.modify_model_output_intermediate_tensors(sentences.home / name, Path(folder, name))
            values.append(tool.collect_activations(str(Path(folder, name)), iter(sentences.feeds[:8])))
    wide, narrow = (
        {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(sentences.home / n).graph.initializer}
        for n in ("fp32.onnx", "int8.onnx")
    )

    def of_weight(name: str) -> Any:
        levels = narrow[f"{name}_quantized"].astype(np.float32) - narrow[f"{name}_zero_point"]
        return tool.compute_signal_to_quantization_noice_ratio(wide[name], levels * narrow[f"{name}_scale"])

    outputs = [node.output[0] for node in nodes]
    return {
        "activations": [tool.compute_signal_to_quantization_noice_ratio(values[0][n], values[1][n]) for n in outputs],
        "weights": [of_weight(next(name for name in node.input if name in wide)) for node in nodes],
    }


def minilm(zoo: Path, out: Path) -> None:
    sentences = Sentences(home := zoo / "minilm")
    sentences.show("published", ort.InferenceSession(home / "int8.onnx"))
    found = sentences.mended("int8.onnx", out, "--runtime", "ort-cpu", "--metric", f"cosine:{_BAR}")
    sentences.show("workaround.onnx", ort.InferenceSession(out / "workaround.onnx"))
    with tempfile.TemporaryDirectory() as folder:
        again, excluded = Path(folder, "again.onnx"), found["converter"]["names"]
        import_module("onnxruntime.quantization").quantize_dynamic(  # With its publisher's settings.
            onnx.load(home / "fp32.onnx"), again, per_channel=True, reduce_range=True, nodes_to_exclude=excluded
        )
        sentences.show(f"quantised again, {again.stat().st_size / 1e6:.1f} MB", ort.InferenceSession(again))
    quantised, original = onnx.load(home / "int8.onnx"), onnx.load(home / "fp32.onnx")
    weights = {tensor.name for tensor in quantised.graph.initializer}
    nodes = [node for node in original.graph.node if any(f"{name}_quantized" in weights for name in node.input)]
    orders = {"a prefix": nodes, "a suffix": nodes[::-1]}
    for kind, ratios in by_signal_to_noise(sentences, nodes).items():
        orders[f"ONNX Runtime's ranking by {kind}"] = [nodes[at] for at in np.argsort(ratios)]
    for label, order in orders.items():
        sessions = ((count, restored(quantised, original, order[:count])) for count in range(len(order) + 1))
        count = next(count for count, each in sessions if all(score >= _BAR for score in sentences.cosines(each)))
        print(f"{label}: {count} of the {len(nodes)} quantised nodes, for {_BAR} on every sentence", flush=True)


def t5(zoo: Path, out: Path) -> None:
    sentences = Sentences(home := zoo / "t5")
    found = sentences.mended("fp16.onnx", out, "--runtime", "reference")
    sentences.show("workaround.onnx", onnx.reference.ReferenceEvaluator(str(out / "workaround.onnx")))
    original, names = onnx.load(home / "fp32.onnx"), found["converter"]["names"]

    def converted(blocked: Sequence[str]) -> onnx.reference.ReferenceEvaluator:
        again = import_module("onnxruntime.transformers.float16").convert_float_to_float16(
            onnx.ModelProto.FromString(original.SerializeToString()), keep_io_types=True, node_block_list=blocked
        )
        sort_nodes(again.graph)
        import_module("onnxruntime.transformers.onnx_model").OnnxModel(again).remove_cascaded_cast_nodes()
        return onnx.reference.ReferenceEvaluator(again)

    sentences.show("converted again", converted(names))
    fewer = ((name, converted([other for other in names if other != name])) for name in names)
    spare = [name for name, each in fewer if all(score >= BAR for score in sentences.cosines(each))]
    print(f"converted again without each in turn: {len(spare)} of {len(names)} can be dropped", *spare)


if __name__ == "__main__":
    ort.set_default_logger_severity(3)
    np.seterr(all="ignore")
    {"minilm": minilm, "t5": t5}[sys.argv[1]](*map(Path, sys.argv[2:]))
