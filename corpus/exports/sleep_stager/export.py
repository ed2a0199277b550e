import onnx
import torch
import torch.nn as nn

torch.manual_seed(0)


class SleepStager(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(3, 8, 3, padding=1), nn.GELU(), nn.Conv1d(8, 8, 1))
        self.gru = nn.GRU(8, 12, num_layers=2, batch_first=True)
        self.head = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 5))

    def forward(self, signal, state):
        x, state = self.gru(self.front(signal).transpose(1, 2), state)
        logits = self.head(x)
        return logits, logits.argmax(-1).to(torch.int32), state


example = (torch.randn(2, 3, 10), torch.zeros(2, 2, 12))
with torch.no_grad():
    traced = torch.jit.trace(SleepStager().eval(), example)
torch.onnx.export(
    traced,
    example,
    "sleep.onnx",
    dynamo=False,
    input_names=["signal", "state"],
    dynamic_axes={"signal": {0: "batch", 2: "time"}, "state": {1: "batch"}},
)
onnx.checker.check_model("sleep.onnx")
