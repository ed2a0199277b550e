import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F


class Decode(nn.Module):
    def forward(self, raw):
        raw = raw.flatten(2).transpose(1, 2)
        centre, size, score = raw[..., :2].sigmoid(), F.softplus(raw[..., 2:4]), raw[..., 4].sigmoid()
        floor = torch.from_numpy(np.mean(score.detach().numpy(), axis=1, keepdims=True))
        margin = F.relu(score - floor) / (1 - floor)
        return torch.cat([centre - size / 2, centre + size / 2], -1), margin


def build():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.GroupNorm(2, 8),
        nn.SiLU(),
        nn.Conv2d(8, 16, 3, 2, 1),
        nn.GroupNorm(4, 16),
        nn.SiLU(),
        nn.Conv2d(16, 5, 1),
        Decode(),
    )


if __name__ == "__main__":
    torch.manual_seed(13)
    detector = build().eval()
    torch.onnx.export(
        detector,
        args=(torch.randn(2, 3, 16, 16),),
        f="detector.onnx",
        input_names=["images"],
        output_names=["boxes", "margin"],
        dynamo=False,
    )
