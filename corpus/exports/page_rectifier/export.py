import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(10)


class Rectifier(nn.Module):
    def __init__(self, size=16):
        super().__init__()
        self.locate = nn.Sequential(
            nn.Conv2d(1, 8, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
        )
        self.clean = nn.Sequential(nn.Conv2d(1, 8, 3, 1, 1), nn.ReLU(), nn.Conv2d(8, 1, 3, 1, 1))
        axis = torch.linspace(-1, 1, size)
        self.register_buffer("grid", torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1))
        self.register_buffer("identity", torch.eye(2))

    def forward(self, page):
        warp = self.identity + 0.3 * torch.tanh(self.locate(page)).view(-1, 2, 2)
        undo = torch.linalg.inv(warp)
        grid = self.grid @ undo.unsqueeze(1)
        flat = F.grid_sample(page, grid, align_corners=True)
        return flat + self.clean(flat), warp


net = Rectifier()
net.eval()
torch.onnx.export(net, torch.rand(2, 1, 16, 16), "rectifier.onnx", opset_version=18, dynamo=False)
