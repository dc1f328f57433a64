"""Divides each series in time: an early part to train on, and the latest part to validate on."""

import numpy as np

from elman._tables.series import Series

# Validation reads up to this many rows before its first, unscored, so that its state is as warm as in `predict`.
WARM_UP_ROWS = 1024


class Split:
    """Masks over the rows of a `Series`. With a horizon h, a series runs:

        training rows | h rows | validation rows | h rows | rows with no known target

    The first h rows hold the last training targets, so no value of the validation part is ever trained on.
    """

    def __init__(self, series: Series, known: np.ndarray, horizon: int, share: float) -> None:
        """`known` marks the rows in which some target column has a value."""
        position = series.position
        ends = np.maximum(np.maximum.reduceat(np.where(known, position + 1, 0), series.starts) - horizon, 0)
        cuts = ends - np.ceil(np.round(ends * share, 6)).astype(np.int64)
        end, cut = series.of_each_row(ends), series.of_each_row(cuts)
        self.past = position < cut  # where statistics come from
        self.training = position < cut - horizon
        self.validation = (position >= cut) & (position < end)
        self.warm_up = self.past & (position >= cut - WARM_UP_ROWS)
