import math

import torch
import torch.nn as nn

torch.manual_seed(0)


class TripEstimator(nn.Module):
    def __init__(self):
        super().__init__()
        self.leg = nn.Sequential(nn.Linear(5, 24), nn.ReLU(), nn.Linear(24, 16))
        self.gate = nn.Linear(16, 16)
        self.head = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 1))

    def forward(self, legs):
        x = self.leg(legs)
        x = x * self.gate(x).sigmoid()
        total = x.sum(1) / math.sqrt(int(legs.shape[1]))
        return self.head(total)


def main():
    count = torch.export.Dim("count", min=2, max=64)
    exported = torch.export.export(TripEstimator().eval(), (torch.randn(3, 7, 5),), dynamic_shapes={"legs": {1: count}})
    torch.onnx.export(exported, f="trip.onnx", dynamo=True)


if __name__ == "__main__":
    main()
