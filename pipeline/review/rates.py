"""Computes a success rate with its exact (Clopper-Pearson) binomial confidence interval."""

from dataclasses import dataclass
from functools import cached_property

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Rate:
    hits: int
    trials: int  # at least 1

    @property
    def share(self) -> float:
        return self.hits / self.trials

    @property
    def others(self) -> "Rate":
        return Rate(self.trials - self.hits, self.trials)

    @cached_property
    def interval(self) -> tuple[float, float]:
        from scipy.stats import binomtest  # imported lazily, because it would add a second to start-up

        low, high = binomtest(self.hits, self.trials).proportion_ci(CONFIDENCE, method="exact")
        return float(low), float(high)

    @property
    def is_decided(self) -> bool:
        """Whether the interval excludes 50%. This is equivalent to a two-sided sign test at the 5% level."""
        return not self.interval[0] <= 0.5 <= self.interval[1]
