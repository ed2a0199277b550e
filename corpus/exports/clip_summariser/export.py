import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(12)


class Summariser(nn.Module):
    def __init__(self):
        super().__init__()
        self.frame = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(200, 16))
        self.gate = nn.Linear(32, 16)
        self.action = nn.Linear(16, 5)

    def forward(self, clip):
        features = self.frame(clip.flatten(0, 1)).view(clip.size(0), -1, 16)
        memory = torch.zeros_like(features[:, 0])
        for t in range(features.size(1)):
            keep = torch.sigmoid(self.gate(torch.cat([memory, features[:, t]], 1)))
            memory = keep * memory + (1 - keep) * features[:, t]
        return self.action(F.layer_norm(memory, (16,)))


settings = {
    "input_names": ["clip"],
    "output_names": ["action"],
    "dynamic_axes": {"clip": {0: "batch", 1: "frames"}, "action": {0: "batch"}},
    "dynamo": False,
}
torch.onnx.export(Summariser().eval(), (torch.randn(2, 5, 3, 12, 12),), "summariser.onnx", **settings)
