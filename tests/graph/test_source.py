"""The samples have the forms that PyTorch's two exporters write."""

import pytest
from onnx import NodeProto, helper

from reducer.graph.source import source_of

TORCH = "/home/ann/torch/lib/python3.11/site-packages/torch"
LINEAR = f'File "{TORCH}/nn/modules/linear.py", line 134, in forward\n    return F.linear(input, self.weight)'
STACK = f"""File "/home/ann/torch/net.py", line 14, in forward
    x = layer(x)
  File "/home/ann/torch/net.py", line 6, in forward
    q = self.query(x)
        ^^^^^^^^^^^^^
  {LINEAR}"""
SCOPES = {
    "pkg.torch.onnx.name_scopes": "['', 'layers.0', 'layers.0.query', 'linear']",
    "pkg.torch.onnx.class_hierarchy": "['net.Net', 'net.Block', 'torch.nn.Linear', 'aten.linear.default']",
}
EXPORT = f"{TORCH}/jit/_trace.py(131): wrapper\n{TORCH}/onnx/__init__.py(337): export\nexport.py(20): <module>\n"
TRACED = f"{TORCH}/nn/modules/linear.py(134): forward\nnet.py(6): forward\nnet.py(14): forward\n{EXPORT}"
SCRIPTED = """  File "net.py", line 7
    def forward(self, x):
        y = x + 1
        return y.relu()
               ~~~~~~ <--- HERE
"""
WINDOWS = "C:\\env\\Lib\\site-packages\\torch\\nn\\functional.py(9): relu\nC:\\my (old)\\net.py(3): forward\n"


@pytest.mark.parametrize(
    ("name", "doc", "metadata", "shown"),
    [
        (
            "node_linear",
            "",
            {**SCOPES, "pkg.torch.onnx.stack_trace": STACK},
            "/home/ann/torch/net.py:6, in layers.0.query (Linear): q = self.query(x)",
        ),
        ("", "", {**SCOPES, "pkg.torch.onnx.stack_trace": LINEAR}, "in layers.0.query (Linear)"),
        ("", "", {"namespace": ": net.Net/layers.0: net.Block/matmul: aten.matmul.default"}, "in layers.0 (Block)"),
        ("", "", {"namespace": ": net.Net/mul: aten.mul.Tensor"}, "in Net"),
        ("/layers.0/query/Gemm", TRACED, {}, "net.py:6, in layers.0.query"),
        ("/0/Gemm", f"{TORCH}/nn/modules/linear.py(134): forward\n{EXPORT}", {}, "in 0"),
        ("/Relu", SCRIPTED, {}, "net.py:7: return y.relu()"),
        ("", WINDOWS, {}, "C:\\my (old)\\net.py:3"),
        ("/body/seq/seq.1/seq.1.0/Conv_1", "", {}, "in body.seq.1.0"),
        ("model/dense/MatMul", "Multiplies (twice): slowly", {"namespace": "other"}, ""),
    ],
)
def test_the_innermost_line_that_is_the_users(name, doc, metadata, shown):
    node = helper.make_node("Relu", ["x"], ["y"], name=name, doc_string=doc)
    helper.set_metadata_props(node, metadata)
    assert source_of(node) == shown


def test_a_doc_string_that_is_not_utf8():
    assert source_of(NodeProto.FromString(b"\x32\x0cn\xe9t.py(3): f")) == "n\ufffdt.py:3"
