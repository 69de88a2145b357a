"""The four zero-shot baselines of the DetectGPT paper: each is one token statistic, signed."""

from typing import ClassVar

from detectors.methods.base import Detector
from detectors.needs import Floats, Need, Statistic


class Baseline(Detector):
    sign: ClassVar[int]

    def needs(self) -> tuple[Need, ...]:
        return (Need(Statistic(self.name), self.model),)

    def score(self, *features: Floats) -> Floats:
        return self.sign * features[0]


class LogProb(Baseline):
    name, sign = "log_prob", 1


class Rank(Baseline):
    name, sign = "rank", -1


class LogRank(Baseline):
    name, sign = "log_rank", -1


class Entropy(Baseline):
    name, sign = "entropy", 1
