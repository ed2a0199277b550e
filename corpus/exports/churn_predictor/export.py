import torch
import torch.nn as nn

torch.manual_seed(0)


class ChurnPredictor(nn.Module):
    def __init__(self):
        super().__init__()
        self.plan = nn.Embedding(6, 8)
        self.usage = nn.Sequential(nn.Linear(5, 24), nn.ReLU(), nn.Linear(24, 8))
        self.norm = nn.LayerNorm(8)
        self.head = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 1))

    def forward(self, history, plan):
        months = self.usage(history).squeeze(1)
        summary = self.norm(months).mean(1)
        joined = torch.cat([summary, self.plan(plan)], dim=-1)
        return self.head(joined).squeeze(-1).sigmoid()


def main():
    inputs = (torch.randn(4, 3, 5), torch.tensor([0, 2, 5, 1]))
    exported = torch.export.export(ChurnPredictor().eval(), inputs)
    torch.onnx.export(exported, dynamo=True).save("churn.onnx")


if __name__ == "__main__":
    main()
