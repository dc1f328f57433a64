"""Recurrent cells, PyTorch's recurrent layers, and whole models. Every module is scriptable."""

from elman.nn import _classic_cells  # noqa: F401 (its cells enter themselves in the table)
from elman.nn._classic import GRU, LSTM, SimpleRNN
from elman.nn._gated import E61, E62, E63, E63m, MinGRU, MinLSTM
from elman.nn._models import LanguageModel, SequenceModel
from elman.nn._rnn import RNN
from elman.nn._s5 import S5
from elman.nn._slstm import SLSTM

__all__ = [
    "E61",
    "E62",
    "E63",
    "GRU",
    "LSTM",
    "RNN",
    "S5",
    "SLSTM",
    "E63m",
    "LanguageModel",
    "MinGRU",
    "MinLSTM",
    "SequenceModel",
    "SimpleRNN",
]
