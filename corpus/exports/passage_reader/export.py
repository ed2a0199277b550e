import math

import onnx
import torch
import torch.nn as nn
import torch.nn.functional as F


class Reader(nn.Module):
    def __init__(self, dim=16):
        super().__init__()
        self.embed = nn.Embedding(60, dim, padding_idx=0)
        self.query, self.key, self.value = (nn.Linear(dim, dim) for _ in range(3))
        self.norm = nn.LayerNorm(dim)
        self.answer = nn.Sequential(nn.Linear(dim, dim), nn.Tanh(), nn.Linear(dim, 3))

    def forward(self, question, passage):
        q, p = self.embed(question), self.embed(passage)
        scores = torch.einsum("bqd,bpd->bqp", self.query(q), self.key(p)) / math.sqrt(q.size(-1))
        scores.masked_fill_(passage.eq(0).unsqueeze(1), -1e4)
        h = self.norm(q + F.softmax(scores, -1) @ self.value(p))
        real = question.ne(0).unsqueeze(-1).to(h.dtype)
        return self.answer((h * real).sum(1) / real.sum(1).clamp(min=1.0))


def main():
    torch.manual_seed(18)
    question, passage = torch.randint(1, 60, (2, 5)), torch.randint(1, 60, (2, 14))
    passage[1, 10:] = 0
    batch = torch.export.Dim("batch")
    shapes = ({0: batch, 1: torch.export.Dim("asked")}, {0: batch, 1: torch.export.Dim("read")})
    torch.onnx.export(Reader().eval(), (question, passage), "qa.onnx", dynamic_shapes=shapes, dynamo=True)
    onnx.checker.check_model("qa.onnx", full_check=True)


if __name__ == "__main__":
    main()
