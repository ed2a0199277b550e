import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)


class Block(nn.Module):
    def __init__(self, dim, heads):
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(dim)
        self.qkv = nn.Linear(dim, 3 * dim)
        self.proj = nn.Linear(dim, dim)
        self.mlp = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 32), nn.GELU(), nn.Linear(32, dim))

    def forward(self, x, allowed):
        b, t, d = x.shape
        q, k, v = self.qkv(self.norm(x)).view(b, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=allowed)
        x = x + self.proj(mixed.transpose(1, 2).reshape(b, t, d))
        return x + self.mlp(x)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.item = nn.Embedding(50, 16)
        self.position = nn.Parameter(torch.randn(8, 16) * 0.1)
        self.block = Block(16, 2)
        self.score = nn.Linear(16, 50)

    def forward(self, items, attention_mask):
        causal = torch.ones(8, 8, dtype=torch.bool).tril()
        allowed = causal & attention_mask.bool()[:, None, None, :]
        return self.score(self.block(self.item(items) + self.position, allowed))


batch = {"items": torch.randint(1, 50, (2, 8)), "attention_mask": torch.ones(2, 8, dtype=torch.long)}
torch.onnx.export(Recommender().eval(), (), "recommender.onnx", kwargs=batch, dynamo=True)
