import torch
import torch.nn as nn

torch.manual_seed(0)


class GripController(nn.Module):
    def __init__(self):
        super().__init__()
        self.state = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), nn.Linear(24, 16))
        self.feedback = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), nn.Linear(24, 16))
        self.norm = nn.LayerNorm(16)
        self.torque = nn.Linear(16, 3)

    def forward(self, joints, target):
        error = target - joints
        error.data.clamp_(-1.0, 1.0)
        x = self.norm(self.state(joints) + self.feedback(error))
        return {"torque": torch.tanh(self.torque(x))}


joints = torch.randn(4, 6)
inputs = {"joints": joints, "target": joints + 0.1 * torch.randn(4, 6)}
torch.onnx.export(GripController().eval(), (), "grip.onnx", kwargs=inputs, dynamo=False, input_names=list(inputs))
