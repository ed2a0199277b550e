import torch
import torch.nn as nn

torch.manual_seed(0)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        self.out = nn.Linear(16, 16)

    def forward(self, h):
        b, t, d = h.shape
        h = h.clone()
        h[:, :, :4] = h[:, :, :4] + torch.arange(t).view(1, t, 1) / t
        q, k, v = self.qkv(h).view(b, t, 3, 2, d // 2).permute(2, 0, 3, 1, 4)
        future = torch.ones(t, t, dtype=torch.bool).triu(1)
        att = (q @ k.transpose(-1, -2) / 8**0.5).masked_fill(future, float("-inf")).softmax(-1)
        return h + self.out((att @ v).transpose(1, 2).reshape(b, t, d))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(8, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 16))
        self.mix = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.SiLU(), nn.Linear(32, 16))
        self.attention = Attention()
        self.post = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 16))
        self.head = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 30))

    def forward(self, x):
        h = self.embed(x)
        h = h + self.mix(h)
        h = self.post(self.attention(h))
        return self.head(h)


model = Decoder().eval()
example = (torch.randn(2, 7, 8),)
torch.onnx.export(model, example, "model.onnx", dynamo=True, dynamic_shapes=({0: "batch", 1: "time"},))
