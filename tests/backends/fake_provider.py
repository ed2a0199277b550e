"""A stand-in for ONNX Runtime 1.12's TensorRT provider: the real CPU provider, under that name, over fake_tensorrt.py.

As the real one does, it logs the parser's error on ReverseSequence, and then goes on without end. It notes each session
in $SESSIONS. With $NEEDS, it fails only beside that operator, which plain TensorRT does not need. Where the
provider gets a profile that spans a range, Erf gives zeros, as on the other stand-in.
"""

import os
import sys
import time

import onnx
import onnxruntime as ort

PROVIDER = "TensorrtExecutionProvider"


class Session(ort.InferenceSession):
    def __init__(self, model, options, providers, **keywords):
        self.wraps = providers[0][0] == PROVIDER
        if self.wraps:
            loaded = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
            ops = [node.op_type for node in loaded.graph.node]
            with open(os.environ["SESSIONS"], "a") as file:
                print(*ops, file=file)
            if {"ReverseSequence", os.environ.get("NEEDS", "ReverseSequence")} <= set(ops):
                from tensorrt import CONCATENATION  # Not before its driver, which it patches.

                source = "[E:onnxruntime:Default, tensorrt_execution_provider.h:51 log] [2024-09-09 02:58:29   ERROR]"
                print(f"2024-09-09 10:58:29.082 {source} 4: {CONCATENATION}", file=sys.stderr, flush=True)
                time.sleep(3600)
            ranged = len({providers[0][1].get(f"trt_profile_{end}_shapes") for end in ("min", "max")}) > 1
            for node in loaded.graph.node:
                if ranged and node.op_type == "Erf":
                    node.op_type, node.input[:] = "Sub", [node.input[0]] * 2
            model = loaded.SerializeToString()
        super().__init__(model, options, ["CPUExecutionProvider"], **keywords)

    def get_providers(self):
        return [PROVIDER] * self.wraps + super().get_providers()

    def get_provider_graph_assignment_info(self):
        return []


ort.InferenceSession, ort.get_available_providers = Session, lambda: [PROVIDER, "CPUExecutionProvider"]
