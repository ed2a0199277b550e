import torch
import torch.nn as nn

torch.manual_seed(0)


class Season(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(32, 16)

    def forward(self, h):
        earlier = torch.roll(h, 12, dims=1)
        gate = torch.sigmoid(self.gate(torch.cat([h, earlier], -1)))
        return gate * h + (1 - gate) * earlier


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(5, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 16))
        self.mix = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.SiLU(), nn.Linear(32, 16))
        self.season = Season()
        self.post = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 16))
        self.head = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, x):
        h = self.embed(x)
        h = h + self.mix(h)
        h = self.post(self.season(h))
        return self.head(h)


model = Forecaster().eval()
example = (torch.randn(2, 16, 5),)
torch.onnx.export(
    model, example, "model.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "batch", 1: "time"}}
)
