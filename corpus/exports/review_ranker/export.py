from pathlib import Path

import torch
import torch.nn as nn
import torch.nn.functional as F


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(100, 12, padding_idx=0)
        self.conv = nn.Conv1d(12, 16, 3, padding=1)
        self.social = nn.Sequential(nn.Linear(2, 8), nn.Tanh())
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(24, 12), nn.ReLU(), nn.Linear(12, 1))

    def forward(self, tokens, votes):
        text = F.relu(self.conv(self.words(tokens).transpose(1, 2))).max(dim=2).values
        popularity = torch.log1p(votes)
        social = self.social(popularity)
        return self.head(torch.cat([text, social], 1)).squeeze(1)


def export(model, folder):
    folder.mkdir(exist_ok=True)
    target = folder / "ranker.onnx"
    with torch.no_grad():
        torch.onnx.export(
            model,
            (torch.randint(1, 100, (3, 10)), torch.randint(0, 500, (3, 2))),
            str(target),
            input_names=["tokens", "votes"],
            output_names=["score"],
            dynamic_axes={"tokens": {0: "reviews"}, "votes": {0: "reviews"}, "score": {0: "reviews"}},
            dynamo=False,
        )
    return target


if __name__ == "__main__":
    torch.manual_seed(6)
    path = export(Ranker().eval(), Path("build"))
    print(path, path.stat().st_size, "bytes")
