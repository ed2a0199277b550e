import torch
import torch.nn as nn

torch.manual_seed(0)


class ExposureRouter(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.dark = nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 6))
        self.bright = nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 6))
        self.head = nn.Linear(6, 3)

    def forward(self, image):
        x = self.stem(image).mean((2, 3))
        x = torch.cond(image.mean() < 0.25, lambda t: self.dark(t * 2.0), lambda t: self.bright(t), (x,))
        return self.head(x)


batch = torch.export.Dim("batch", max=32)
exported = torch.export.export(ExposureRouter().eval(), (torch.rand(2, 3, 12, 12),), dynamic_shapes=({0: batch},))
torch.onnx.export(exported, dynamo=True).save("exposure.onnx")
