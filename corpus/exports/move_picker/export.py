import onnxruntime
import torch
import torch.nn as nn

torch.manual_seed(0)


class MovePicker(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.tower = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.policy = nn.Conv2d(8, 1, 1)
        self.value = nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 1))

    def forward(self, board):
        x = self.stem(board)
        x = x + self.tower(x)
        occupied = board[:, 0].flatten(1) > 0.5
        planes = self.policy(x)
        planes.view(-1, 36).masked_fill_(occupied, -20.0)
        policy = planes.flatten(1).softmax(-1)
        return policy, self.value(x.mean((2, 3))).tanh()


model = MovePicker().eval()
board = torch.rand(2, 3, 6, 6)
torch.onnx.export(model, board, "moves.onnx", dynamo=False, input_names=["board"], output_names=["policy", "value"])
session = onnxruntime.InferenceSession("moves.onnx")
print([out.shape for out in session.run(None, {"board": board.numpy()})])
