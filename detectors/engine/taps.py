"""Reads the outputs of a stock model's layers, and stops the model there if nothing later is needed."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from torch import Tensor, nn

from detectors.errors import InputError


class _Enough(Exception):
    pass


class LayerTaps:
    """Threads may share the model: each reads its own pass."""

    def __init__(self, model: nn.Module, depth: int) -> None:
        stacks = (each for each in model.modules() if isinstance(each, nn.ModuleList) and len(each) == depth)
        self.blocks, self.lane = next(stacks, nn.ModuleList()), threading.local()
        for layer, block in enumerate(self.blocks, start=1):
            block.register_forward_hook(partial(_tap, self.lane, layer))

    @contextmanager
    def reading(self, layers: Collection[int], then_stop: bool) -> Iterator[dict[int, Tensor]]:
        """Gives a dictionary that a forward pass inside fills, by layer from 1."""
        if layers and not self.blocks:
            raise InputError("The scorer's layers cannot be found, so it cannot serve a hidden:LAYER member.")
        outputs: dict[int, Tensor] = {}
        self.lane.order = (layers, max(layers) if then_stop else None, outputs)
        try:
            with suppress(_Enough):
                yield outputs
        finally:
            del self.lane.order


def _tap(lane: threading.local, layer: int, block: nn.Module, inputs: Any, output: Any) -> None:
    if not hasattr(lane, "order"):
        return
    layers, last, outputs = lane.order
    if layer in layers:
        outputs[layer] = output[0] if isinstance(output, tuple) else output
    if layer == last:
        raise _Enough
