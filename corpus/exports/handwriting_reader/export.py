import onnxruntime as ort
import torch
import torch.nn as nn
import torch.nn.functional as F


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 6, 3, padding=1)
        self.rnn = nn.LSTM(24, 12, num_layers=2, bidirectional=True, batch_first=True)
        self.letters = nn.Linear(24, 27)

    def forward(self, line, widths):
        x = F.max_pool2d(F.relu(self.conv(line), inplace=True), (2, 1))
        x = x.flatten(1, 2).transpose(1, 2)
        real = torch.arange(x.size(1))[None] < widths[:, None]
        x, _ = self.rnn(x * real.unsqueeze(-1))
        logits = self.letters(x)
        return logits.log_softmax(-1), logits.argmax(-1).masked_fill(~real, 0)


def main():
    torch.manual_seed(16)
    axes = {
        "line": {0: "batch", 3: "width"},
        "widths": {0: "batch"},
        "scores": {0: "batch", 1: "width"},
        "text": {0: "batch", 1: "width"},
    }
    torch.onnx.export(
        Reader().eval(),
        (torch.randn(1, 1, 8, 20), torch.tensor([17])),
        "reader.onnx",
        input_names=["line", "widths"],
        output_names=["scores", "text"],
        dynamic_axes=axes,
        dynamo=False,
    )
    print([i.shape for i in ort.InferenceSession("reader.onnx").get_inputs()])


if __name__ == "__main__":
    main()
