"""Matrix products in 8-bit integers, which an x86 processor without bfloat16 does twice as fast as in float32.

Plain rounding is ruined by a transformer's few huge channels. So a layer's input is first centred, evened out and
mixed by a Hadamard matrix, and its weights undo all that. Each token has its own scale.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from detectors.engine import int8_kernels as kernels
from detectors.engine.int8_kernels import LARGEST, ROUNDS, ZERO, Affine, Coded, Product

MIXED = 2**ROUNDS  # channels that are mixed with each other


class _Lane(threading.local):
    is_on = False
    last: tuple[Tensor, "Coder", Coded] | None = None  # the layers for queries, keys and values share their input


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
    """Turns inputs like the samples into bytes."""

    def __init__(self, samples: Sequence[Tensor]) -> None:
        """Samples with three axes are taken to be (text, position, channel)."""
        by_text = all(each.dim() == 3 and each.shape[1] > 1 for each in samples)
        parts = ([each[:, 0] for each in samples], [each[:, 1:] for each in samples]) if by_text else (samples,) * 2
        first, usual = (torch.cat([each.flatten(0, -2) for each in part]) for part in parts)
        self.centres = torch.stack([first.mean(0), usual.mean(0)])
        variance = (usual - self.centres[1]).square_().mean(0)
        # Half of the unevenness moves to the weights. A channel that the samples leave quiet may not stay so.
        self.gains = (variance + 0.1 * variance.median() + 1e-3 * variance.mean() + 1e-12) ** -0.25
        self.even = Affine(self.gains.numpy(), (-self.centres * self.gains).numpy())

    def __call__(self, x: Tensor) -> Coded:
        if lane.last is None or lane.last[0] is not x or lane.last[1] is not self:
            texts = (x if x.dim() == 3 else x.reshape(1, -1, x.shape[-1])).contiguous().numpy()
            kernels.code(texts, self.even, -1.0, coded := room_for(texts))
            lane.last = x, self, coded
        return lane.last[2]


def room_for(x: np.ndarray) -> Coded:
    return Coded(np.empty(x.shape, np.uint8), np.empty(x.shape[:2], np.float32))


class Int8Product:
    def __init__(self, weight: Tensor, bias: Tensor | None, coder: Coder) -> None:
        self.coder, self.shifts = coder, torch.nn.functional.linear(coder.centres, weight, bias).numpy()
        mixed = torch.empty(weight.shape)
        kernels.mix((weight / (MIXED * coder.gains)).contiguous().numpy(), mixed.numpy())
        self.multiply = RoundedRows(mixed)

    def __call__(self, x: Tensor) -> Tensor:
        return self.of(self.coder(x)).view(*x.shape[:-1], -1)

    def of(self, coded: Coded, plus: np.ndarray | None = None) -> Tensor:
        kernels.finish(product := self.unfinished(coded), plus)
        return torch.from_numpy(product.units)

    def unfinished(self, coded: Coded) -> Product:
        return Product(self.multiply(torch.from_numpy(coded.bytes)).numpy(), coded.steps, self.shifts)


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
