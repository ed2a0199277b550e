import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.export import Dim


class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.frame = nn.Conv1d(20, 16, 5, padding=2)
        self.context = nn.Conv1d(16, 16, 3, padding=2, dilation=2)
        self.attend = nn.Conv1d(16, 1, 1)
        self.out = nn.Linear(16, 8)

    def forward(self, mels):
        x = F.relu(self.frame(mels))
        x = F.avg_pool1d(x, 2) if x.shape[-1] > 48 else x
        x = F.relu(self.context(x))
        pooled = (x * self.attend(x).softmax(-1)).sum(-1)
        return F.normalize(self.out(pooled), dim=-1)


def main():
    torch.manual_seed(14)
    mels = torch.randn(2, 20, 40)
    program = torch.onnx.export(Embedder().eval(), (mels,), dynamic_shapes={"mels": {2: Dim.DYNAMIC}}, dynamo=True)
    program.save("speaker.onnx")
    print(program(mels)[0].shape)


if __name__ == "__main__":
    main()
