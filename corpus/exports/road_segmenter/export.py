import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(19)


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.down = nn.Sequential(nn.Conv2d(8, 12, 3, 2, 1), nn.BatchNorm2d(12), nn.Hardswish(), nn.Dropout2d(0.1))
        self.classes = nn.Conv2d(20, 4, 1)

    def forward(self, image):
        if image.shape[1] != 3:
            raise ValueError("expected an RGB image")
        skip = self.stem(image)
        deep = F.interpolate(self.down(skip), size=skip.shape[-2:], mode="bilinear", align_corners=False)
        logits = self.classes(torch.cat([skip, deep], 1))
        logits[:, 0] -= 0.25
        return logits.softmax(1)


free = {0: "batch", 2: "height", 3: "width"}
torch.onnx.export(
    Segmenter().eval(),
    torch.randn(1, 3, 16, 24),
    "road.onnx",
    input_names=["image"],
    output_names=["classes"],
    dynamic_axes={"image": free, "classes": free},
    opset_version=17,
    dynamo=False,
)
