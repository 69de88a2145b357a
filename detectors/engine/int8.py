"""Matrix products in 8-bit integers, which an x86 processor without bfloat16 does twice as fast as in float32.

Plain rounding is ruined by a transformer's few huge channels. So a layer's input is first centred, evened out and
mixed by a Hadamard matrix, and its weights undo all that. Each token has its own scale.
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
    bytes: Tensor
    steps: Tensor  # for each token, what one unit of its bytes is worth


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


class Shift:
    """A vector to add. A text's first token is so unlike the rest that it has its own."""

    def __init__(self, vectors: Tensor) -> None:
        """The usual one; then that of first tokens, if they can be told."""
        self.usual, self.first = vectors[0], vectors[1] - vectors[0] if len(vectors) > 1 else None

    def plus_product(self, x: Tensor, scales: Tensor, out: Tensor | None = None) -> Tensor:
        result = torch.addcmul(self.usual, x, scales, out=out)
        if self.first is not None:
            result.select(1, 0).add_(self.first)
        return result


class Coder:
    """Turns inputs like the samples into bytes."""

    def __init__(self, samples: Sequence[Tensor]) -> None:
        """Samples with three axes are taken to be (text, position, channel)."""
        by_text = all(each.dim() == 3 and each.shape[1] > 1 for each in samples)
        parts = ([each[:, 1:] for each in samples], [each[:, 0] for each in samples]) if by_text else (samples,)
        kinds = [torch.cat([each.flatten(0, -2) for each in part]) for part in parts]
        self.centres = torch.stack([tokens.mean(0) for tokens in kinds])
        variance = (kinds[0] - self.centres[0]).square_().mean(0)
        # Half of the unevenness moves to the weights. A channel that the samples leave quiet may not stay so.
        self.gains = (variance + 0.1 * variance.median() + 1e-3 * variance.mean() + 1e-12) ** -0.25
        self.shift, self.zeros = Shift(-self.centres * self.gains), torch.full_like(self.gains, ZERO + 0.5)

    def __call__(self, x: Tensor) -> Coded:
        if lane.last is None or lane.last.source is not x or lane.last.coder is not self:
            mixed = _mix(self.shift.plus_product(x, self.gains))
            largest = torch.maximum(mixed.amax(-1, keepdim=True), -mixed.amin(-1, keepdim=True))  # `abs` would copy
            steps = largest.div_(LARGEST).clamp_(min=1e-20)
            torch.addcmul(self.zeros, mixed, steps.reciprocal(), out=mixed)
            lane.last = Coded(x, self, mixed.short().byte(), steps)  # far faster than one cast
        return lane.last


class Int8Product:
    def __init__(self, weight: Tensor, bias: Tensor | None, coder: Coder) -> None:
        self.coder, self.outputs = coder, len(weight)
        shifts = torch.nn.functional.linear(coder.centres, weight, bias).split(MOST_OUTPUTS, 1)
        self.parts = [
            (RoundedRows(_mix(rows / coder.gains)), Shift(shift))
            for rows, shift in zip(weight.split(MOST_OUTPUTS), shifts, strict=True)
        ]

    def __call__(self, x: Tensor) -> Tensor:
        coded, whole = self.coder(x), x.new_empty(*x.shape[:-1], self.outputs) if len(self.parts) > 1 else None
        for place, (multiply, shift) in enumerate(self.parts):
            product = multiply(coded.bytes)
            out = product if whole is None else whole.narrow(-1, place * MOST_OUTPUTS, product.shape[-1])
            shift.plus_product(product, coded.steps, out)
        return out if whole is None else whole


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
