import torch
import torch.nn as nn

torch.manual_seed(0)


class ThermalDetector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.ambient = nn.Sequential(nn.Linear(3, 24), nn.ReLU(), nn.Linear(24, 8))
        self.heat = nn.Conv2d(8, 1, 1)

    def forward(self, frame):
        low, high = frame.min(), frame.max()
        stats = torch.tensor([low, high, frame.mean()])
        x = self.body(self.stem((frame - low) / (high - low + 1e-3)))
        x = x + self.ambient(stats).view(1, -1, 1, 1)
        return self.heat(x).sigmoid()


model = ThermalDetector().eval()
frame = torch.rand(1, 1, 16, 16)
print("eager:", model(frame).shape)
torch.onnx.export(model, (frame,), "thermal.onnx", input_names=["frame"], dynamo=False)
