"""PyTorch's own samples and error inputs for its recurrent modules, with our classes and under `accelerate`."""

import contextlib
import sys

import pytest
import torch
from torch import nn

import elman
from tests.python.classic import OURS, results
from tests.python.helpers import ROOT, assert_same, run_python

KINDS = [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell]


def check(kind, accelerated, device):
    from torch.testing._internal.common_modules import ModuleErrorEnum, module_db

    (info,) = (info for info in module_db if info.module_cls is kind)
    make, scope = (kind, elman.accelerate) if accelerated else (OURS[kind], contextlib.nullcontext)
    setting = {"device": device, "dtype": torch.float64, "requires_grad": True, "training": True}
    samples = info.module_inputs_func(info, **setting, with_packed_sequence=True)
    errors = info.module_error_inputs_func(info, **setting)
    assert samples
    assert errors

    def built(make, sample):
        return make(*sample.constructor_input.args, **sample.constructor_input.kwargs).to(device, torch.float64)

    for sample in samples:
        theirs, ours, inputs = built(kind, sample), built(make, sample), sample.forward_input.args
        ours.load_state_dict(theirs.state_dict())
        with scope():
            actual = results(ours, *inputs)
            if torch.is_tensor(inputs[0]):  # the reference compares unbatched input with a batch of one
                assert_same(ours(*inputs), sample.reference_fn(ours, *inputs))
        assert_same(actual, results(theirs, *inputs))

    for error in errors:
        sample = error.module_error_input
        with scope(), pytest.raises(error.error_type, match=error.error_regex):  # noqa: PT012
            layer = built(make, sample)
            if error.error_on == ModuleErrorEnum.FORWARD_ERROR:
                layer(*sample.forward_input.args)


def test_samples_and_errors(device):
    """In a process of its own, because importing PyTorch's test code freezes the flags of `torch.backends`."""
    pytest.importorskip("expecttest")
    assert run_python("-m", "tests.python.test_module_db", device, cwd=ROOT).stdout.split() == [
        kind.__name__ for kind in KINDS
    ]


if __name__ == "__main__":
    for kind in KINDS:
        for accelerated in [False, True] if kind in OURS else [True]:
            check(kind, accelerated, sys.argv[1])
        print(kind.__name__)
