import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Exposure(nn.Module):
    def __init__(self):
        super().__init__()
        self.lift = nn.Conv2d(8, 8, 1)
        self.gate = nn.Conv2d(8, 8, 1)

    def forward(self, x, image):
        x = x * torch.sigmoid(self.gate(x.mean((2, 3), keepdim=True)))
        x = self.lift(x) if image.mean() < 0.35 else x
        return F.hardswish(x)


class Grader(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 8, 1))
        self.down = nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 8, 1))
        self.exposure = Exposure()
        self.neck = nn.Sequential(nn.Conv2d(8, 16, 3, 1, 1), nn.GroupNorm(2, 16), nn.ReLU(), nn.Conv2d(16, 16, 1))
        self.head = nn.Linear(16, 3)

    def forward(self, image):
        x = self.down(self.stem(image))
        x = self.neck(self.exposure(x, image))
        return self.head(x.mean((2, 3)))


model = Grader().eval()
example = (torch.rand(2, 3, 16, 16),)
torch.onnx.export(
    model, example, "model.onnx", dynamo=False, input_names=["image"], dynamic_axes={"image": {0: "batch"}}
)
