"""Token statistics on a CPU, from one loop over each row of logits."""

import numpy as np
import torch
from torch import Tensor

from detectors.engine.jit import F32, LOG2_E, exp2, kernel
from detectors.engine.statistics import FusedPredictions

STRETCH = 4096  # logits that are summed in float32, before their sum joins the rest


@kernel
def _sums(own: np.ndarray, other: np.ndarray, own_marks: np.ndarray, other_marks: np.ndarray, out: np.ndarray) -> None:
    shared = min(own.shape[1], other.shape[1])
    for row, stretch in np.ndindex(len(own), -(-shared // STRETCH)):
        start, exact, top, other_top = stretch * STRETCH, own_marks[row, 0], own_marks[row, 1], other_marks[row, 1]
        logits, other_logits = own[row, start:], other[row, start:]
        total = above = first = second = F32(0)
        for i in range(min(STRETCH, shared - start)):
            bits, weight = (logits[i] - top) * LOG2_E, exp2((other_logits[i] - other_top) * LOG2_E)
            total += weight
            above += F32(logits[i] > exact)
            first += weight * bits
            second += weight * bits * bits
        for place, value in enumerate((total, above, first, second)):
            out[row, place] += value


class CpuPredictions(FusedPredictions):
    def __init__(self, logits: Tensor, targets: Tensor, target_logits: Tensor) -> None:
        """It may overwrite the logits."""
        logits = logits.float().contiguous().scatter_(1, targets[:, None], target_logits[:, None])
        super().__init__(logits, targets, target_logits)

    def _reduce(self, other: FusedPredictions) -> Tensor:
        out = torch.zeros(len(self.logits), 4)
        _sums(*(each.numpy() for each in (self.logits, other.logits, self.marks, other.marks, out)))
        return out
