"""Matrix products in 8-bit integers, which an x86 processor without bfloat16 does twice as fast as in float32.

Rounded as they are, a transformer's activations are ruined by a few huge channels. So a layer's input is centred, evened
out and mixed by a Hadamard matrix first, and its weights undo all that. Each token has its own scale.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import scipy.linalg
import torch
from torch import Tensor

MIXED = 32  # channels that are mixed with each other
MOST_OUTPUTS = 3072  # of one product, so that those of a head stay in the cache
LARGEST, ZERO = 127, 128  # an input is an unsigned byte around ZERO
_HADAMARD = torch.tensor(scipy.linalg.hadamard(MIXED), dtype=torch.float32) / MIXED**0.5


@dataclass(frozen=True)
class Coded:
    source: Tensor
    coder: "Coder"
    bytes: Tensor  # (token, channel)
    steps: Tensor  # (token, 1): what one unit of them is worth


class _Lane(threading.local):
    is_on = False
    last: Coded | None = None  # the layers for queries, keys and values share their input


lane = _Lane()


@contextmanager
def multiplying_in_int8() -> Iterator[None]:
    """For this thread, in the layers that have an `Int8Product`."""
    lane.is_on = True
    try:
        yield
    finally:
        lane.is_on, lane.last = False, None


class Coder:
    """Turns inputs like the samples into bytes. A text's first token is unlike the rest, and has a centre of its own."""

    def __init__(self, samples: Sequence[Tensor]) -> None:
        """The samples are (text, position, channel), or (token, channel)."""
        self.by_text = samples[0].dim() == 3
        later = torch.cat([each[:, 1:].flatten(0, 1) if self.by_text else each for each in samples])
        first = torch.cat([each[:, 0] for each in samples]) if self.by_text else later
        self.centres, variance = torch.stack([first.mean(0), later.mean(0)]), later.var(0)
        # Half of the unevenness moves to the weights. A channel that the samples leave quiet may not stay so.
        self.gains = (variance + 0.1 * variance.median() + 1e-3 * variance.mean() + 1e-12) ** -0.25
        self.shifts, self.zeros = -self.centres * self.gains, torch.full_like(self.gains, ZERO + 0.5)

    def __call__(self, x: Tensor) -> Coded:
        if lane.last is None or lane.last.source is not x or lane.last.coder is not self:
            mixed = _mix(self.scale_and_shift(x, self.gains, self.shifts)).flatten(0, -2)
            steps = mixed.abs().amax(1, keepdim=True).div_(LARGEST).clamp_(min=1e-20)
            torch.addcmul(self.zeros, mixed, steps.reciprocal(), out=mixed)
            lane.last = Coded(x, self, mixed.short().byte(), steps)  # far faster than one cast
        return lane.last

    def scale_and_shift(self, x: Tensor, scales: Tensor, shifts: Tensor, out: Tensor | None = None) -> Tensor:
        """`shifts` has a row for the first token, and one for the others."""
        result = torch.addcmul(shifts[1], x, scales, out=out)
        if self.by_text:
            result[:, 0] += shifts[0] - shifts[1]
        return result


class Int8Product:
    def __init__(self, weight: Tensor, bias: Tensor | None, coder: Coder) -> None:
        self.coder, self.shifts = coder, coder.centres @ weight.T + (0 if bias is None else bias)
        self.slices = [RoundedRows(_mix(rows / coder.gains)) for rows in weight.split(MOST_OUTPUTS)]

    def __call__(self, x: Tensor) -> Tensor:
        coded, shape = self.coder(x), x.shape[:-1]
        output, steps = x.new_empty(*shape, self.shifts.shape[1]), coded.steps.view(*shape, 1)
        parts = zip(self.slices, self.shifts.split(MOST_OUTPUTS, 1), output.split(MOST_OUTPUTS, -1), strict=True)
        for multiply, shifts, part in parts:
            self.coder.scale_and_shift(multiply(coded.bytes).view(*shape, -1), steps, shifts, out=part)
        return output


class RoundedRows:
    """Rows of weights as signed bytes. It multiplies coded inputs by them."""

    def __init__(self, rows: Tensor) -> None:
        # Without VNNI, the products of two neighbouring channels are summed in 16 bits, and must not overflow them.
        pairs = (rows[:, ::2] + rows[:, 1::2]).abs_()
        self.steps = torch.maximum(rows.abs().amax(1), pairs.amax(1)).div_(LARGEST).clamp_(min=1e-20)
        rounded = (rows / self.steps[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(rounded.short().char(), [256, rows.shape[1]])
        self.bias = -ZERO * rounded.sum(1) * self.steps  # oneDNN's own zero point would sum the weights in every call
        self.zeros = torch.zeros(len(rows), dtype=torch.long)

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise.default(
            inputs, 1.0, 0, self.packed, self.steps, self.zeros, self.bias, 1.0, 0, torch.float32, "none", [], ""
        )


def _mix(rows: Tensor) -> Tensor:
    return (rows.reshape(-1, MIXED) @ _HADAMARD).view(rows.shape)
