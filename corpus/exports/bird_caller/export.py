import torch
import torch.nn as nn

torch.manual_seed(0)


class BirdCaller(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(10, 16, 3, padding=1), nn.GELU(), nn.Conv1d(16, 16, 1))
        self.block = nn.Sequential(nn.Conv1d(16, 16, 3, padding=1), nn.GELU(), nn.Conv1d(16, 16, 1))
        self.pool = nn.AdaptiveMaxPool1d(2)
        self.head = nn.Sequential(nn.Linear(32, 24), nn.ReLU(), nn.Linear(24, 5))

    def forward(self, mel):
        x = self.front(mel)
        x = x + self.block(x)
        halves = self.pool(x)
        return self.head(halves.flatten(1))


model = BirdCaller().eval()
with torch.no_grad():
    torch.onnx.export(
        model,
        (),
        "birds.onnx",
        kwargs={"mel": torch.randn(2, 10, 16)},
        dynamo=True,
        dynamic_shapes={"mel": {2: torch.export.Dim.DYNAMIC}},
    )
