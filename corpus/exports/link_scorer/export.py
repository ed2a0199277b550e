import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class LinkScorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.left = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 16))
        self.right = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 16))
        self.temperature = 0.05
        self.mix = nn.Linear(6, 2)

    def forward(self, pair):
        a, b = self.left(pair["query"]), self.right(pair["candidates"])
        logits = torch.einsum("bd,bkd->bk", a, b) / self.temperature
        evidence = F.logsigmoid(logits)
        return self.mix(evidence), logits.argmax(1)


model = LinkScorer().eval()
pair = {"query": 0.1 * torch.randn(8, 12), "candidates": 0.1 * torch.randn(8, 6, 12)}
torch.onnx.export(model, (), "links.onnx", kwargs={"pair": pair}, dynamo=True)
