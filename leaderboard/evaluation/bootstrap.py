"""Confidence intervals of a row's primary metric, and of the difference between two rows, from bootstrap samples."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vadbench.leaderboard.evaluation.frame_metrics import compute_percentile_interval


class PairedDifference(NamedTuple):
    """The difference between two methods' metrics, and the bounds of its 95% confidence interval."""

    value: float
    lower_bound: float
    upper_bound: float

    @classmethod
    def from_bootstrap(
        cls,
        first_mean: float,
        first_samples: NDArray[np.float64],
        second_mean: float,
        second_samples: NDArray[np.float64],
    ) -> Self:
        """Return the first metric minus the second.

        Both arrays come from the same bootstrap samples, so variance that the methods have in common cancels.

        Args:
            first_mean: The first method's metric on the test set.
            first_samples: Its metric on each bootstrap sample, shape [samples].
            second_mean: The second method's metric on the test set.
            second_samples: Its metric on each bootstrap sample, shape [samples].
        """
        lower_bound, upper_bound = compute_percentile_interval(first_samples - second_samples)
        return cls(value=first_mean - second_mean, lower_bound=lower_bound, upper_bound=upper_bound)
