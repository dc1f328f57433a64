"""Models as people write them, with no thought of streaming. Each takes `[B, T, 3]` unless it says otherwise."""

from importlib import metadata

import pytest
import torch
from torch import nn
from torch.nn import functional

from benchmarks.served_models import silero_file


class Apply(nn.Module):
    """`function(self, x)`, with the keywords as its submodules and parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


class ChannelsFirst(nn.Sequential):
    def forward(self, x):
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


class Chomp(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, x):
        return x[:, :, : -self.size].contiguous()


def left_pad(size, value=0.0):
    return nn.ConstantPad1d((size, 0), value)


def batch_norm(channels, kind=nn.BatchNorm1d):
    """With statistics that are not the identity."""
    norm = kind(channels)
    norm.running_mean.normal_(std=0.1)
    norm.running_var.uniform_(0.5, 2)
    return norm


class ConvLstmGru(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 8, 5)
        self.dilated = nn.Conv1d(8, 8, 3, padding=4, dilation=2, groups=8)
        self.lstm = nn.LSTM(8, 12, num_layers=2, batch_first=True)
        self.gru = nn.GRU(12, 6)
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        batch, steps, _ = x.shape
        z = self.conv(functional.pad(x.transpose(1, 2), (4, 0))).relu()
        z = z + self.dilated(z)[..., : steps + 4 - 4]
        h0 = torch.zeros(1, batch, 6, dtype=x.dtype, device=x.device)
        y, _ = self.gru(self.lstm(z.transpose(1, 2))[0].transpose(0, 1), h0)
        return self.head(y.transpose(0, 1)) + 0.5 * x[..., :2]


class TemporalBlock(nn.Module):
    """As in the TCN of Bai, Kolter and Koltun."""

    def __init__(self, inputs, outputs, dilation):
        super().__init__()
        conv = nn.Conv1d(inputs, outputs, 3, padding=2 * dilation, dilation=dilation)
        self.conv = nn.utils.parametrizations.weight_norm(conv)
        self.net = nn.Sequential(self.conv, Chomp(2 * dilation), nn.ReLU(inplace=True), nn.Dropout(0.2))
        self.skip = nn.Conv1d(inputs, outputs, 1)

    def forward(self, x):
        return self.net(x) + self.skip(x)


class Denoiser(nn.Module):
    """On spectra `[B, T, 9]`: 2D convolutions, a GRU across frequency, and one along time for each bin."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.ZeroPad2d((1, 1, 1, 0)), nn.Conv2d(1, 4, (2, 3), (1, 2)), batch_norm(4, nn.BatchNorm2d), nn.ELU()
        )
        self.across = nn.GRU(4, 2, batch_first=True, bidirectional=True)
        self.along = nn.GRU(4, 4, batch_first=True)
        self.decoder = nn.ConvTranspose2d(4, 1, (3, 3), (1, 2), (0, 1))

    def forward(self, x):
        z = self.encoder(x.unsqueeze(1)).permute(0, 2, 3, 1)
        batch, steps, bins, channels = z.shape
        z = self.across(z.reshape(-1, bins, channels))[0].view(batch, steps, bins, channels)
        z = self.along(z.transpose(1, 2).reshape(-1, steps, channels))[0].view(batch, bins, steps, channels)
        return x * self.decoder(z.permute(0, 3, 2, 1))[:, 0, :-2].sigmoid()


class FrontEnd(nn.Module):
    """On a waveform `[B, T]`. It gives two outputs for every 8 samples."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(left_pad(6), nn.Conv1d(1, 6, 8, 2), nn.MaxPool1d(3, 2, 1), nn.Conv1d(6, 6, 3, 2, 1))
        self.lstm = nn.LSTM(6, 6, batch_first=True)
        self.up = nn.ConvTranspose1d(6, 3, 4, 2)

    def forward(self, x):
        z = self.lstm(self.down(x[:, None]).transpose(1, 2))[0]
        return self.up(z.transpose(1, 2))[..., :-2].transpose(1, 2)


class CellLoop(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = ChannelsFirst(left_pad(2), nn.Conv1d(3, 4, 3))
        self.lstm, self.gru = nn.LSTMCell(4, 5), nn.GRUCell(5, 2)

    def forward(self, x):
        x, pair, h, outputs = self.conv(x), None, x.new_ones(x.size(0), 2), []
        for step in range(x.size(1)):
            pair = self.lstm(x[:, step], pair)
            h = self.gru(pair[0], h)
            outputs.append(h)
        return torch.stack(outputs, 1)


class TokenModel(nn.Module):
    """On tokens below 23. Its head is tied, and it returns its state as PyTorch's examples do."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(23, 8)
        self.conv = ChannelsFirst(left_pad(1), nn.Conv1d(8, 8, 2))
        self.lstm = nn.LSTM(8, 8, batch_first=True)
        self.head = nn.Linear(8, 23)
        self.head.weight = self.embedding.weight

    def forward(self, x, hidden=None):
        y, hidden = self.lstm(self.conv(self.embedding(x)), hidden)
        return self.head(y), hidden


class NestedState(nn.Module):
    """Its state has every kind of container and several types, and does not start as zeros."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, num_layers=2, batch_first=True)

    def fresh(self, batch):
        return {
            "lstm": (torch.full((2, batch, 4), 0.5), torch.zeros(2, batch, 4)),
            "more": [torch.full((3, batch), -torch.inf), None, torch.full((batch,), 2**40 + 1)],
        }

    def forward(self, x, state):
        y, pair = self.lstm(x, state["lstm"])
        highest, _, count = state["more"]
        highest = torch.maximum(x.cummax(1).values, highest.t()[:, None])
        counts = count[:, None] + torch.ones_like(x[..., 0], dtype=torch.long).cumsum(1)
        y = torch.cat([y, highest, (counts % 3).unsqueeze(2)], 2)
        return y, {"more": [highest[:, -1].t(), None, counts[:, -1]], "lstm": list(pair)}


def silero_vad():
    try:
        return torch.jit.load(str(silero_file("silero_vad.jit")))
    except metadata.PackageNotFoundError:
        pytest.skip("needs the package silero-vad")
