import onnxruntime as ort
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)


class FraudScorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.merchant = nn.Embedding(20, 8)
        self.history = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 8))
        self.summary = nn.Linear(3, 8)
        self.head = nn.Sequential(nn.LayerNorm(24), nn.Linear(24, 16), nn.ReLU(), nn.Linear(16, 2))

    def describe(self, amounts):
        large = (amounts > 1.0).sum(1)
        stats = torch.stack([amounts.mean(1), amounts.std(1), large], dim=1)
        return self.summary(stats)

    def forward(self, amounts, merchant):
        parts = [self.history(amounts), self.describe(amounts), self.merchant(merchant)]
        return F.softmax(self.head(torch.cat(parts, dim=1)), dim=1)


model = FraudScorer().eval()
amounts, merchant = torch.randn(4, 12), torch.randint(0, 20, (4,))
torch.onnx.export(model, (amounts, merchant), "fraud.onnx", input_names=["amounts", "merchant"], dynamo=True)

session = ort.InferenceSession("fraud.onnx", providers=["CPUExecutionProvider"])
print(session.run(None, {"amounts": amounts.numpy(), "merchant": merchant.numpy()})[0])
