import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class CodeCompleter(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.norm = nn.RMSNorm(16, eps=1e-5)
        self.qkv = nn.Linear(16, 48)
        self.head = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 50))

    def forward(self, tokens, cache):
        x = self.embed(tokens)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4).unbind(0)
        k, v = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
        rows = torch.arange(tokens.shape[1]) + cache[0].shape[2]
        visible = torch.arange(k.shape[2])[None] <= rows[:, None]
        x = x + F.scaled_dot_product_attention(q, k, v, attn_mask=visible).transpose(1, 2).flatten(2)
        return self.head(x), [k, v]


def main():
    new, past = torch.export.Dim("new", max=64), torch.export.Dim("past", max=256)
    inputs = {"tokens": torch.randint(0, 50, (2, 3)), "cache": [torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 8)]}
    shapes = {"tokens": {1: new}, "cache": [{2: past}, {2: past}]}
    program = torch.onnx.export(CodeCompleter().eval(), (), kwargs=inputs, dynamic_shapes=shapes, dynamo=True)
    program.save("completer.onnx")


if __name__ == "__main__":
    main()
