import onnx
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class WaferInspector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.down = nn.Sequential(nn.Conv2d(8, 12, 3, 2, 1), nn.BatchNorm2d(12), nn.ReLU())
        self.gate = nn.Conv2d(12, 12, 1)
        self.neck = nn.Sequential(nn.Conv2d(12, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Conv2d(8, 3, 1)

    def forward(self, image):
        fine = self.down(self.stem(image))
        coarse = F.interpolate(fine, size=(4, 4), mode="bilinear", align_corners=True, antialias=True)
        context = fine.mean((2, 3), keepdim=True)
        fused = self.neck(coarse + self.gate(context))
        return {"map": self.head(fused), "embedding": fused.mean((2, 3))}


def main():
    model = WaferInspector().eval()
    program = torch.onnx.export(model, (torch.randn(2, 1, 16, 16),), dynamo=True, output_names=["map", "embedding"])
    program.save("wafer.onnx")
    onnx.checker.check_model(onnx.load("wafer.onnx"))


if __name__ == "__main__":
    main()
