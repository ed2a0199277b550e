import onnx
import torch
import torch.nn as nn
import torch.nn.functional as F


def normalise(signal):
    centred = signal - signal.mean(-1, keepdim=True)
    peak = centred.abs().max().item()
    return centred / (peak + 1e-3)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(width, width, 5, padding=2), nn.BatchNorm1d(width), nn.ReLU(), nn.Conv1d(width, width, 1)
        )

    def forward(self, x):
        return F.max_pool1d(F.relu(x + self.body(x)), 2)


class Screener(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv1d(2, 12, 7, padding=3)
        self.blocks = nn.Sequential(Residual(12), Residual(12))
        self.rhythm = nn.Linear(12, 4)
        self.beats = nn.Conv1d(12, 1, 1)

    def forward(self, leads):
        x = self.blocks(self.stem(normalise(leads)))
        return {"rhythm": self.rhythm(x.mean(-1)), "beats": self.beats(x)}


def main(path="ecg.onnx"):
    torch.manual_seed(11)
    torch.onnx.export(Screener().eval(), (torch.randn(1, 2, 96),), path, output_names=["rhythm", "beats"], dynamo=False)
    proto = onnx.load(path)
    onnx.helper.set_model_props(proto, {"sample_rate": "250"})
    onnx.save(proto, path)


if __name__ == "__main__":
    main()
