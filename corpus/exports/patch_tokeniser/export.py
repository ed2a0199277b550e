import onnxruntime
import torch
import torch.nn as nn

torch.manual_seed(0)


class PatchTokeniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(10, 24), nn.ReLU(), nn.Linear(24, 8))
        self.books = nn.Parameter(0.3 * torch.randn(2, 12, 8))

    def forward(self, patches):
        x = self.encoder(patches).clone()
        x[..., :4].mul_(2.0)
        x.view(-1).clamp_(-3.0, 3.0)
        codes = []
        for book in self.books:
            index = (x.unsqueeze(-2) - book).square().sum(-1).argmin(-1)
            x -= book[index]
            codes.append(index)
        return {"token": codes[0] * 12 + codes[1], "residual": x}


def main():
    dynamic = torch.export.Dim.DYNAMIC
    with torch.no_grad():
        torch.onnx.export(
            PatchTokeniser().eval(),
            (torch.randn(2, 6, 10),),
            "tokeniser.onnx",
            dynamo=True,
            dynamic_shapes={"patches": {0: dynamic, 1: dynamic}},
        )
    print([o.name for o in onnxruntime.InferenceSession("tokeniser.onnx").get_outputs()])


if __name__ == "__main__":
    main()
