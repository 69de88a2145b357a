"""Token statistics from a block of logits. Nothing is sorted, and each is computed only if asked for."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from detectors.needs import Statistic

LN2 = math.log(2)


class Predictions:
    """Next-token distributions, one a row. They are held in bits, as exp2 is several times faster than exp."""

    def __init__(self, logits: Tensor, targets: Tensor, target_logits: Tensor) -> None:
        self.bits = logits.to(torch.float32, copy=True).scatter_(1, targets[:, None], target_logits[:, None])
        torch.add(self.bits.amax(1, keepdim=True) / -LN2, self.bits, alpha=1 / LN2, out=self.bits)  # the top is 0
        self.target_bits = self.bits.gather(1, targets[:, None])
        self.weights = self.bits.exp2()
        self.total = self.weights.sum(1)
        self.log_total = self.total.log()
        self._moments: dict[int, Moments] = {}

    @property
    def log_prob(self) -> Tensor:
        return self.target_bits[:, 0] * LN2 - self.log_total

    @cached_property
    def rank(self) -> Tensor:
        # Summing floats is much faster than summing booleans, and exact for any vocabulary.
        return torch.gt(self.bits, self.target_bits, out=torch.empty_like(self.bits)).sum(1) + 1

    def under(self, reference: "Predictions") -> "Moments":
        if id(reference) not in self._moments:
            self._moments[id(reference)] = self._moments_under(reference)
        return self._moments[id(reference)]

    def _moments_under(self, reference: "Predictions") -> "Moments":
        return Moments(self.bits, reference.weights, reference.total)

    def statistic(self, statistic: Statistic, reference: "Predictions") -> Tensor:
        match statistic:
            case Statistic.LOG_PROB | Statistic.TRACE:
                return self.log_prob
            case Statistic.RANK:
                return self.rank
            case Statistic.LOG_RANK:
                return self.rank.log()
            case Statistic.EXPECTED:
                return self.under(reference).mean * LN2 - self.log_total
            case Statistic.ENTROPY | Statistic.CROSS_ENTROPY:
                return self.log_total - self.under(reference).mean * LN2
            case Statistic.VARIANCE:
                return self.under(reference).variance * LN2**2
        raise ValueError(f"{statistic} is not a token statistic")


class Moments:
    """Mean and variance of each row of `values` under unnormalised `weights`."""

    def __init__(self, values: Tensor, weights: Tensor, total: Tensor) -> None:
        shared = min(values.shape[1], weights.shape[1])  # models pad one vocabulary to different sizes
        self.values, self.total = values[:, :shared], total
        self.weighted = self.values * weights[:, :shared]
        self.mean = self.weighted.sum(1) / total

    @cached_property
    def variance(self) -> Tensor:
        return (self.weighted.mul_(self.values).sum(1) / self.total - self.mean.square()).clamp(min=0)


class _Reduced(Moments):
    def __init__(self, sums: Tensor, total: Tensor) -> None:
        self.mean = sums[:, 2] / total
        self.variance = (sums[:, 3] / total - self.mean.square()).clamp(min=0)


class FusedPredictions(Predictions, ABC):
    """The same statistics from a device's kernel, which keeps nothing as wide as the vocabulary."""

    def __init__(self, logits: Tensor, targets: Tensor, target_logits: Tensor) -> None:
        self.logits, self.targets = logits, targets.contiguous()  # whose rows may lie apart
        top = logits.amax(1).float()
        self.marks = torch.stack([target_logits, top], 1)
        self.target_bits = (target_logits - top)[:, None] / LN2
        sums = self._reduce(self)
        self.total, self.rank, self.log_total = sums[:, 0], sums[:, 1] + 1, sums[:, 0].log()
        self._moments = {id(self): _Reduced(sums, self.total)}

    def _moments_under(self, reference: Predictions) -> Moments:
        assert isinstance(reference, FusedPredictions)
        return _Reduced(self._reduce(reference), reference.total)

    @abstractmethod
    def _reduce(self, other: "FusedPredictions") -> Tensor:
        """For each row: its total weight, the logits above the target's, and two moments under the other's weights.

        The first two need be right only if the other is itself.
        """
