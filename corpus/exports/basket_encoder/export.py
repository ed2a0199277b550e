import torch
import torch.nn as nn

torch.manual_seed(0)


class BasketEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(200, 12, max_norm=1.0)
        self.attend = nn.Linear(12, 1)
        self.head = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 7))

    def forward(self, ids, quantity):
        x = self.items(ids)
        x = x * quantity.unsqueeze(-1)
        return self.head((self.attend(x).softmax(1) * x).sum(1))


def main():
    ids, quantity = torch.randint(0, 200, (2, 5)), torch.rand(2, 5) + 1
    with torch.no_grad():
        torch.onnx.export(BasketEncoder().eval(), (ids,), "basket.onnx", kwargs={"quantity": quantity}, dynamo=False)


if __name__ == "__main__":
    main()
