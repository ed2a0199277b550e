from dataclasses import dataclass

import torch
import torch.nn as nn
import torch.nn.functional as F


@dataclass
class Config:
    joints: int = 17
    width: int = 32
    tolerance: float = 0.01


class Refiner(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.tolerance = cfg.tolerance
        self.lift = nn.Sequential(nn.Flatten(), nn.Linear(cfg.joints * 2, cfg.width), nn.LayerNorm(cfg.width))
        self.recur = nn.Linear(cfg.width, cfg.width)
        self.joints = nn.Linear(cfg.width, cfg.joints * 3)

    def forward(self, keypoints):
        drive = self.lift(keypoints)
        state = step = torch.tanh(drive)
        while step.abs().max() > self.tolerance:
            step = torch.tanh(drive + 0.5 * self.recur(state)) - state
            state = state + step
        return self.joints(F.gelu(state)).unflatten(1, (-1, 3))


torch.manual_seed(15)
cfg = Config()
refiner = Refiner(cfg).eval()
keypoints = torch.randn(2, cfg.joints, 2)
print("output", refiner(keypoints).shape)
torch.onnx.export(refiner, (keypoints,), "pose.onnx", dynamo=True)
