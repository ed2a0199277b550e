import torch
import torch.nn as nn
import torch.nn.functional as F


class MessageLayer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.message = nn.Linear(2 * width, width)
        self.update = nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, h, bonds):
        src, dst = bonds[0], bonds[1]
        msg = F.silu(self.message(torch.cat([h[src], h[dst]], dim=-1)))
        index = dst.unsqueeze(-1).expand_as(msg)
        pooled = torch.zeros_like(h).scatter_reduce(0, index, msg, reduce="mean", include_self=False)
        return self.norm(h + self.update(torch.cat([h, pooled], dim=-1)))


class MoleculeNet(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.embed = nn.Linear(6, width)
        self.layers = nn.ModuleList(MessageLayer(width) for _ in range(2))
        self.charge = nn.Linear(width, 1)
        self.energy = nn.Linear(width, 1)

    def forward(self, atoms, bonds):
        h = self.embed(atoms)
        for layer in self.layers:
            h = layer(h, bonds)
        return {"charges": self.charge(h), "energy": self.energy(h).sum(0)}


def main():
    torch.manual_seed(1)
    net = MoleculeNet().eval()
    atoms, bonds = torch.randn(10, 6), torch.randint(0, 10, (2, 30))
    program = torch.onnx.export(net, (atoms, bonds), dynamo=True, output_names=["charges", "energy"])
    program.save("molecule.onnx")


if __name__ == "__main__":
    main()
