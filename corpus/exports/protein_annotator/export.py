import torch
import torch.nn as nn
import torch.nn.functional as F


class Annotator(nn.Module):
    def __init__(self, dim=16):
        super().__init__()
        self.residue = nn.Embedding(21, dim)
        self.local = nn.Conv1d(dim, dim, 5, padding=2)
        self.attention = nn.MultiheadAttention(dim, 4, batch_first=True)
        self.norm = nn.LayerNorm(dim)
        self.structure = nn.Linear(dim, 3)

    def forward(self, sequence):
        x = self.residue(sequence)
        x = x + F.relu(self.local(x.transpose(1, 2))).transpose(1, 2)
        context, _ = self.attention(x, x, x, need_weights=False)
        return self.structure(self.norm(x + context))


def main():
    torch.manual_seed(8)
    torch.onnx.export(
        Annotator().eval(),
        (torch.randint(0, 21, (2, 12)),),
        "annotator.onnx",
        input_names=["sequence"],
        output_names=["structure"],
        dynamic_axes={"sequence": {1: "length"}, "structure": {1: "length"}},
        dynamo=False,
    )


main()
