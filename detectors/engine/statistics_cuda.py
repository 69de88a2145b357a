"""Token statistics on a GPU, from one Triton kernel that reads each logit once and writes none."""

import triton
import triton.language as tl
from torch import Tensor

from detectors.engine.statistics import FusedPredictions

BLOCK = 2048


@triton.jit
def _bits(row, columns, width, target, exact, top):
    logits = tl.load(row + columns, mask=columns < width, other=0).to(tl.float32)
    return (tl.where(columns == target, exact, logits) - top) * 1.4426950408889634


@triton.jit
def _sums(
    own, other, own_width, other_width, own_step, other_step, targets, own_marks, other_marks, out, BLOCK: tl.constexpr
):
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


class CudaPredictions(FusedPredictions):
    def _reduce(self, other: FusedPredictions) -> Tensor:
        out = self.marks.new_empty(len(self.logits), 4)
        widths = self.logits.shape[1], other.logits.shape[1], self.logits.stride(0), other.logits.stride(0)
        _sums[len(out),](
            self.logits, other.logits, *widths, self.targets, self.marks, other.marks, out, BLOCK, num_warps=8
        )
        return out
