import onnx
import torch
import torch.nn as nn

torch.manual_seed(0)


class BearingMonitor(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.Sequential(nn.Conv1d(2, 6, 3, padding=1), nn.GELU(), nn.Conv1d(6, 6, 1))
        self.register_buffer("window", torch.hann_window(32))
        self.bands = nn.Sequential(nn.Linear(17, 24), nn.ReLU(), nn.Linear(24, 4))
        self.head = nn.Linear(24, 3)

    def forward(self, channels):
        x = self.filters(torch.stack(channels, 1)) * self.window
        spectrum = torch.fft.rfft(x, dim=-1).abs()
        return self.head(self.bands(spectrum).flatten(1))


channels = [torch.randn(2, 32), torch.randn(2, 32)]
torch.onnx.export(BearingMonitor().eval(), (channels,), "bearing.onnx", dynamo=False, opset_version=17)
print(len(onnx.load("bearing.onnx").graph.node), "nodes")
