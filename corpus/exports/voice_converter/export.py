import torch
import torch.nn as nn

torch.manual_seed(0)


class VoiceConverter(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv1d(10, 16, 3, padding=1), nn.GELU(), nn.Conv1d(16, 16, 1))
        self.norm = nn.InstanceNorm1d(16, affine=True, track_running_stats=True)
        self.style = nn.Linear(6, 16)
        self.decoder = nn.Sequential(nn.Conv1d(16, 10, 3, padding=1), nn.GELU(), nn.Conv1d(10, 10, 1))

    def forward(self, mel, speaker):
        x = self.encoder(mel)
        x = self.norm(x)
        return self.decoder(x + self.style(speaker)[:, :, None])


torch.onnx.export(
    VoiceConverter().eval(),
    (torch.randn(2, 10, 12), torch.randn(2, 6)),
    "voice.onnx",
    dynamo=False,
    input_names=["mel", "speaker"],
    dynamic_axes={"mel": {0: "batch"}, "speaker": {0: "batch"}},
)
