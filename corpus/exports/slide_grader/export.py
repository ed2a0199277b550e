import torch
import torch.nn as nn

torch.manual_seed(0)


class SlideGrader(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU())
        self.project = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 12))
        self.head = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 4))

    def forward(self, tiles):
        x = self.body(self.stem(tiles)).amax((2, 3))
        x = self.project(x)
        bag = x.sum(0, keepdim=True) / len(tiles)
        return self.head(bag)


def main():
    model = SlideGrader()
    model.eval()
    torch.onnx.export(
        model,
        torch.randn(6, 3, 12, 12),
        "slide.onnx",
        dynamo=False,
        input_names=["tiles"],
        output_names=["grade"],
        dynamic_axes={"tiles": {0: "tiles"}},
    )


if __name__ == "__main__":
    main()
