import numpy as np
import onnxruntime
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(7)


class Polar(nn.Module):
    def forward(self, iq):
        i, q = iq[:, 0], iq[:, 1]
        power = i * i + q * q
        phase = torch.atan2(q, i)
        return torch.stack([i, q, power, phase], dim=1)


class Modulation(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = Polar()
        self.conv1 = nn.Conv1d(4, 12, 5, padding=2)
        self.conv2 = nn.Conv1d(12, 16, 5, stride=2, padding=2)
        self.fc = nn.Linear(16, 6)

    def forward(self, iq):
        x = F.gelu(self.conv1(self.front(iq)))
        x = F.gelu(self.conv2(x))
        return self.fc(x.mean(-1))


model = Modulation().eval()
burst = torch.randn(2, 2, 64)
torch.onnx.export(model, (burst,), "modulation.onnx", input_names=["iq"], opset_version=17, dynamo=False)

(got,) = onnxruntime.InferenceSession("modulation.onnx").run(None, {"iq": burst.numpy()})
np.testing.assert_allclose(got, model(burst).detach().numpy(), rtol=1e-3, atol=1e-5)
print("export verified")
