import torch
import torch.nn as nn

torch.manual_seed(0)


class ShelfDetector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.Tanh(), nn.Conv2d(8, 8, 1), nn.SiLU())
        self.score = nn.Conv2d(8, 1, 1)
        self.extent = nn.Conv2d(8, 2, 1)

    def forward(self, image):
        x = self.stem(image)
        logits = self.score(x).flatten()
        scores, cells = (logits - logits.mean()).topk(4)
        keep = scores > 0.08
        scores, cells = scores[keep], cells[keep]
        centres = torch.stack([cells % x.shape[3], cells // x.shape[3]], -1)
        half = self.extent(x)[0].flatten(1).t()[cells].exp()
        return torch.cat([centres.float() - half, centres.float() + half], -1), scores.sigmoid(), centres


def main():
    torch.onnx.export(
        ShelfDetector().eval(),
        torch.randn(1, 3, 16, 20),
        "shelf.onnx",
        dynamo=False,
        input_names=["image"],
        output_names=["boxes", "scores", "cells"],
        dynamic_axes={"image": {2: "h", 3: "w"}, "boxes": {0: "n"}, "scores": {0: "n"}, "cells": {0: "n"}},
    )


if __name__ == "__main__":
    main()
