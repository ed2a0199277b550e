import argparse

import onnx
import torch
import torch.nn as nn
import torch.nn.functional as F


def conv(cin, cout, stride=1):
    return nn.Sequential(nn.Conv2d(cin, cout, 3, stride, 1, bias=False), nn.BatchNorm2d(cout), nn.ReLU(inplace=True))


def to_unit_range(heat):
    heat = heat - heat.min()
    peak = heat.amax()
    return heat / peak.clamp(min=1e-4)


class Saliency(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fine = conv(3, width)
        self.coarse = nn.Sequential(conv(width, width, 2), conv(width, width))
        self.fuse = nn.Conv2d(2 * width, 1, 1)

    def forward(self, image):
        fine = self.fine(image)
        coarse = F.interpolate(self.coarse(fine), scale_factor=2.0, mode="nearest")
        heat = to_unit_range(self.fuse(torch.cat([fine, coarse], 1)))
        return heat, image * heat


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--width", type=int, default=8)
    parser.add_argument("--out", default="saliency.onnx")
    opts = parser.parse_args()
    torch.manual_seed(3)
    model = Saliency(opts.width).eval()
    torch.onnx.export(model, (torch.rand(1, 3, 24, 24),), opts.out, output_names=["heat", "overlay"], dynamo=True)
    onnx.checker.check_model(onnx.load(opts.out))
    print("wrote", opts.out)


if __name__ == "__main__":
    main()
