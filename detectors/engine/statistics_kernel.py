"""Token statistics on a GPU, from one Triton kernel that reads each logit once and writes none."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from detectors.engine.statistics import LN2, Moments, Predictions

BLOCK = 2048


@triton.jit
def _bits(row, columns, width, target, exact, top):
    logits = tl.load(row + columns, mask=columns < width, other=0).to(tl.float32)
    return (tl.where(columns == target, exact, logits) - top) * 1.4426950408889634


@triton.jit
def _sums(
    own, other, own_width, other_width, own_step, other_step, targets, own_marks, other_marks, out, BLOCK: tl.constexpr
):
    """For one row: its total weight, the logits above the target's, and two moments under the other row's weights."""
    row = tl.program_id(0).to(tl.int64)
    target = tl.load(targets + row)
    exact, top = tl.load(own_marks + 2 * row), tl.load(own_marks + 2 * row + 1)
    other_exact, other_top = tl.load(other_marks + 2 * row), tl.load(other_marks + 2 * row + 1)
    total, above = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    first, second = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, own_width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        inside = columns < own_width
        bits = _bits(own + row * own_step, columns, own_width, target, exact, top)
        other_bits = _bits(other + row * other_step, columns, other_width, target, other_exact, other_top)
        weighted = tl.where(inside & (columns < other_width), tl.exp2(other_bits), 0) * bits
        total += tl.where(inside, tl.exp2(bits), 0)
        above += tl.where(inside & (bits > (exact - top) * 1.4426950408889634), 1.0, 0.0)
        first += weighted
        second += weighted * bits
    tl.store(out + 4 * row, tl.sum(total))
    tl.store(out + 4 * row + 1, tl.sum(above))
    tl.store(out + 4 * row + 2, tl.sum(first))
    tl.store(out + 4 * row + 3, tl.sum(second))


class _Reduced(Moments):
    def __init__(self, sums: Tensor, total: Tensor) -> None:
        self.mean = sums[:, 2] / total
        self.variance = (sums[:, 3] / total - self.mean.square()).clamp(min=0)


class FusedPredictions(Predictions):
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

    def _reduce(self, other: "FusedPredictions") -> Tensor:
        out = self.marks.new_empty(len(self.logits), 4)
        widths = self.logits.shape[1], other.logits.shape[1], self.logits.stride(0), other.logits.stride(0)
        _sums[len(out),](
            self.logits, other.logits, *widths, self.targets, self.marks, other.marks, out, BLOCK, num_warps=8
        )
        return out
