import torch
import torch.nn as nn

torch.manual_seed(0)


class JetTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.phi = nn.Sequential(nn.Linear(4, 24), nn.ReLU(), nn.Linear(24, 16))
        self.norm = nn.LayerNorm(16)
        self.rho = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 3))

    def forward(self, particles):
        present = particles.any(dim=-1)
        weight = present.unsqueeze(-1).float()
        x = self.norm(self.phi(particles)) * weight
        return self.rho(x.sum(1) / weight.sum(1).clamp(min=1.0))


def main():
    particles = torch.rand(2, 9, 4) + 1.0
    particles[:, 7:] = 0.0
    traced = torch.jit.trace(JetTagger().eval(), particles)
    torch.onnx.export(
        traced,
        (particles,),
        "jets.onnx",
        dynamo=False,
        opset_version=17,
        input_names=["particles"],
        dynamic_axes={"particles": {0: "jets", 1: "count"}},
    )


if __name__ == "__main__":
    main()
