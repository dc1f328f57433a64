"""Runs PyTorch's own recurrent layers on our kernels. The work is in C++: see `elman/accelerate.h`."""

import torch


class Acceleration:
    """One request to accelerate. It lasts until `stop()` or the end of its `with` block, even if it is dropped."""

    def __init__(self) -> None:
        self._handle = torch.classes.elman.Acceleration()
        self._stopped = False

    def report(self) -> str:
        """A line for each distinct call while this lasted: its sizes, and our algorithm or why PyTorch kept it."""
        return self._handle.report()

    def stop(self) -> None:
        """Withdraws this request. PyTorch has its layers back once no other request is left."""
        self._stopped = True
        self._handle.stop()

    def __enter__(self) -> "Acceleration":
        if self._stopped:
            raise RuntimeError("this acceleration has stopped; call elman.accelerate() again")
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def accelerate() -> Acceleration:
    """From now on, and in every thread, `nn.LSTM`, `nn.GRU` and `nn.RNN` run on Elman's kernels.

    No model changes. A call that our kernels cannot take, or at which PyTorch is quicker, stays with PyTorch. Use the
    result as a context manager to accelerate for a while.
    """
    return Acceleration()
