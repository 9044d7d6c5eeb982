"""A share of trials, with its exact binomial interval (Clopper and Pearson)."""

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
        from scipy.stats import binomtest  # it takes a second to import, which start-up should not pay

        low, high = binomtest(self.hits, self.trials).proportion_ci(CONFIDENCE, method="exact")
        return float(low), float(high)

    @property
    def is_decided(self) -> bool:
        """The same as a two-sided sign test at 5%: the interval leaves out an even split."""
        return not self.interval[0] <= 0.5 <= self.interval[1]
