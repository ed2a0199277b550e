import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(17)


class Mixture(nn.Module):
    def __init__(self, dim=16, experts=4):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(12, dim), nn.LayerNorm(dim))
        self.router = nn.Linear(dim, experts)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(dim, 24), nn.SiLU(), nn.Linear(24, dim)) for _ in range(experts)
        )
        self.head = nn.Linear(dim, 5)

    def forward(self, tokens, temperature=0.7):
        x = self.embed(tokens)
        logits = self.router(x) / temperature
        best, chosen = logits.topk(2, dim=-1)
        gates = torch.zeros_like(logits).scatter_(-1, chosen, F.softmax(best, -1))
        out = x.clone()
        for n, expert in enumerate(self.experts):
            out += gates[..., n : n + 1] * expert(x)
        return {"logits": self.head(out), "experts": chosen, "load": gates.mean((0, 1))}


program = torch.onnx.export(
    Mixture().eval(),
    kwargs={"tokens": torch.randn(2, 6, 12)},
    dynamic_shapes={"tokens": {0: "batch", 1: "length"}},
    dynamo=True,
)
program.save("mixture.onnx")
