"""A campaign on a builder that is slow, rehearsed on the stand-in with faults added."""

import json

from tests.helpers import needs_ort, ops

FAULTS = """
import pathlib

__version__ = "9.0"  # Of which no limit is on record.

class Floor(onnx.reference.op_run.OpRun):
    def _run(self, x):
        return (np.trunc(x),)

class ReduceMean(onnx.reference.op_run.OpRun):
    def _run(self, x, *since_opset_18, axes=None, keepdims=1, noop_with_empty_axes=0):
        return (np.mean(x, tuple(axes) if axes else None, keepdims=keepdims != 0).astype(x.dtype),)

_evaluator, _parse, _build = onnx.reference.ReferenceEvaluator, OnnxParser.parse, Builder.build_serialized_network
onnx.reference.ReferenceEvaluator = lambda model, new_ops: _evaluator(model, new_ops=[Floor, ReduceMean])

def parse(self, data, path):
    _parse(self, data, path)
    return all(node.op_type != "Sin" for node in self.network.model.graph.node)

def build(self, network, config):
    with pathlib.Path(__file__).with_name("builds").open("a") as file:
        print(len(network.model.graph.node), file=file)
    for node in (node for node in network.model.graph.node if node.op_type == "Cos"):
        print(f"[TRT] [E] 2: Error Code 2: Internal Error (no kernel for {node.output[0]} was made)", file=sys.stderr)
        return None
    return _build(self, network, config)

OnnxParser.parse, OnnxParser.num_errors, Builder.build_serialized_network = parse, 0, build
"""


@needs_ort
def test_graphs_share_builds_and_each_fault_is_put_down_to_its_own(stand_in, cli, tmp_path):
    with (tmp_path / "site/tensorrt.py").open("a") as file:
        file.write(FAULTS)
    chosen = "Floor,Sin,Cos,Add,Sub,Mul,Max,Min,Relu,Neg,Abs,Tanh,Sigmoid,Transpose,Concat,LeakyRelu"
    ran = cli("fuzz", "--runtime", "trt", "--ops", chosen, "--models", "160", "-j", "1", "-o", "out", "--json")
    index = json.loads(ran.out)
    found = {tuple(ops(path)): path.parent for path in (tmp_path / "out").glob("*/model.onnx")}
    assert len(index["findings"]) == 2 and sorted(found) == [("Cos",), ("Floor",)], ran
    assert [note["operators"] for note in index["limits"]] == [["Sin"]]
    builds = (tmp_path / "site/builds").read_text().split()
    assert len(builds) < index["models"] and max(map(int, builds)) > 20
    # It misreads opset 18 without a word, and holds int64 in int32.
    assert max(index["opsets"]) == 17 and 7 not in index["types"] and 6 in index["types"]
