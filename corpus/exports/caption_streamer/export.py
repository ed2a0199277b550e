import torch
import torch.nn as nn

torch.manual_seed(0)


class CaptionStreamer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(10, 24), nn.ReLU(), nn.Linear(24, 16))
        self.position = nn.Embedding(36, 16)
        self.norm = nn.LayerNorm(16)
        self.head = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 9))
        self.offset = 0

    def forward(self, chunk):
        steps = torch.arange(4) + self.offset
        self.offset = (self.offset + 4) % 32
        x = self.norm(self.embed(chunk) + self.position(steps))
        return self.head(x).log_softmax(-1)


def main():
    with torch.no_grad():
        torch.onnx.export(CaptionStreamer().eval(), (torch.randn(1, 4, 10),), "captions.onnx", dynamo=True)


if __name__ == "__main__":
    main()
