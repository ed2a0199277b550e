import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class PhotoUpscaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(12, 16, 3, 1, 1), nn.BatchNorm2d(16), nn.ReLU())
        self.body = nn.Sequential(nn.Conv2d(16, 16, 3, 1, 1), nn.BatchNorm2d(16), nn.ReLU())
        self.up = nn.Conv2d(16, 48, 3, padding=1)

    def forward(self, image):
        h, w = image.shape[2:]
        x = F.pad(image, (0, w % 2, 0, h % 2), mode="reflect")
        x = self.stem(F.pixel_unshuffle(x, 2))
        x = F.pixel_shuffle(self.up(x + self.body(x)), 4)[:, :, : 2 * h, : 2 * w]
        return x + F.interpolate(image, scale_factor=2.0, mode="bilinear")


def main():
    torch.onnx.export(
        PhotoUpscaler().eval(),
        (torch.rand(1, 3, 13, 16),),
        "upscaler.onnx",
        dynamo=False,
        opset_version=17,
        input_names=["image"],
        dynamic_axes={"image": {0: "batch", 2: "height", 3: "width"}},
    )


if __name__ == "__main__":
    main()
