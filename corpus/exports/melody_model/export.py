import torch
import torch.nn as nn
import torch.nn.functional as F


class IntervalEmbedding(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.step = nn.Embedding(12, dim)
        self.octave = nn.Embedding(23, dim)

    def forward(self, pitch):
        interval = pitch[:, 1:] - pitch[:, :-1]
        octave = interval // 12
        return self.step(interval % 12) + self.octave(octave + 11)


class Melody(nn.Module):
    def __init__(self):
        super().__init__()
        self.pitch = nn.Embedding(128, 12)
        self.interval = IntervalEmbedding(12)
        self.rnn = nn.GRU(12, 24, batch_first=True)
        self.next_note = nn.Linear(24, 128)

    def forward(self, pitch):
        h, _ = self.rnn(self.pitch(pitch[:, 1:]) + self.interval(pitch))
        return F.log_softmax(self.next_note(h), dim=-1)


if __name__ == "__main__":
    torch.manual_seed(5)
    c_major = torch.tensor([[60, 62, 64, 65, 67, 69, 71, 72]])
    torch.onnx.export(Melody().eval(), c_major, "melody.onnx", input_names=["pitch"], opset_version=17, dynamo=False)
