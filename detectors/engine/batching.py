"""Groups sequences of similar length under a token budget, and runs the groups."""

import math
from collections.abc import Callable, Sequence, Sized
from typing import TypeVar

import numpy as np
import torch

from detectors.engine.device import Device
from detectors.needs import Ids

T = TypeVar("T", bound=Sized)
R = TypeVar("R")

# The share of a batch that may be padding. A core is efficient on one text; a GPU needs many.
MOST_PADDING = {"cpu": 0.03, "cuda": 0.2}
LEAST_FILL = 0.35  # of the budget: smaller batches spend their time reading the weights


def by_length(lengths: Sequence[int], budget: int, most_padding: float) -> list[list[int]]:
    """Indices in batches, longest first, so that a lack of memory shows at once. An oversized item goes alone."""
    batches: list[list[int]] = []
    width = used = 0
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        used += lengths[index]
        padded = width * (len(batches[-1]) + 1) if batches else math.inf
        if padded <= budget and padded - used <= most_padding * padded:
            batches[-1].append(index)
        else:
            batches.append([index])
            width = used = lengths[index]
    return batches


def run_batched(
    device: Device,
    function: Callable[[list[T]], Sequence[R]],
    items: Sequence[T],
    budget: int | None = None,
    most_padding: float | None = None,
    repeatable: bool = False,
) -> list[R]:
    """One result an item, in order. A batch that runs out of memory is halved."""
    lengths = [len(item) for item in items]
    budget = budget or device.batch_tokens
    # Shrink the batches until their number is a multiple of the lanes, so that no lane waits for the last one.
    padded = max(sum(lengths), 1) * 1.1
    if device.lanes > 1:
        even = math.ceil(padded / (math.ceil(padded / budget / device.lanes) * device.lanes))
        budget = max(even, math.ceil(budget * LEAST_FILL))
    batches = by_length(lengths, budget, MOST_PADDING[device.type] if most_padding is None else most_padding)

    def run(batch: list[int]) -> Sequence[R]:
        try:
            return function([items[index] for index in batch])
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
        # Outside the handler, whose traceback keeps the failed batch's tensors alive.
        return [*run(batch[: len(batch) // 2]), *run(batch[len(batch) // 2 :])]

    results: dict[int, R] = {}
    for batch, outputs in zip(batches, device.map(run, batches, repeatable), strict=True):
        results.update(zip(batch, outputs, strict=True))
    return [results[index] for index in range(len(items))]


def pad(
    rows: Sequence[Sequence[int] | Ids], device: Device, width: int = 0, fill: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Right-padded ids, and a mask that is true on the real tokens."""
    lengths = np.array(list(map(len, rows)))
    real = np.arange(width or lengths.max()) < lengths[:, None]
    ids = np.full(real.shape, fill, np.int64)
    ids[real] = np.concatenate(rows)
    return torch.from_numpy(ids).to(device.type), torch.from_numpy(real).to(device.type)
