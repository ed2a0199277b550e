import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class DrawdownMonitor(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv1d(4, 8, 3, padding=1), nn.GELU(), nn.Conv1d(8, 8, 1))
        self.mixer = nn.Sequential(nn.Conv1d(16, 8, 3, padding=1), nn.GELU(), nn.Conv1d(8, 8, 1))
        self.head = nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 2))

    def forward(self, returns):
        level = F.gelu(self.features(returns)).cumsum(2)
        peak = torch.cummax(level, dim=2).values
        x = self.mixer(torch.cat([level, peak - level], 1))
        return self.head(x[:, :, -1])


def main():
    program = torch.onnx.export(DrawdownMonitor().eval(), (torch.randn(3, 4, 20),), dynamo=True)
    program.save("drawdown.onnx")
    print("saved drawdown.onnx")


if __name__ == "__main__":
    main()
