import logging
import sys

import torch
import torch.nn as nn
import torch.nn.functional as F


class BinnedEmbedding(nn.Module):
    def __init__(self, columns, bins, dim):
        super().__init__()
        self.register_buffer("edges", torch.linspace(-2, 2, bins - 1))
        self.register_buffer("offset", torch.arange(columns) * bins)
        self.table = nn.Embedding(columns * bins, dim)

    def forward(self, features):
        bins = torch.searchsorted(self.edges, features)
        return self.table(bins + self.offset).flatten(1)


class Pricer(nn.Module):
    def __init__(self):
        super().__init__()
        self.binned = BinnedEmbedding(5, 8, 4)
        self.deep = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 2))
        self.wide = nn.Linear(5, 2)

    def forward(self, features):
        mean, spread = (self.deep(self.binned(features)) + self.wide(features)).unbind(1)
        return {"price": mean, "spread": F.softplus(spread)}


def main():
    torch.manual_seed(9)
    try:
        torch.onnx.export(
            Pricer().eval(),
            (),
            "pricer.onnx",
            kwargs={"features": torch.randn(4, 5)},
            dynamic_shapes={"features": {0: "rows"}},
            dynamo=True,
        )
    except Exception as error:
        logging.error("export failed: %s", type(error).__name__)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
