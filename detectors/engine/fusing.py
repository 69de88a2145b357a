"""Fewer and larger kernels on a GPU, where casts, norms and sums otherwise take as long as the matrix products."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

log = logging.getLogger("curvescan")

COMPILE_AFTER_TOKENS = 1_000_000  # compiling takes about ten seconds, which a small job would not win back
_launching = threading.Lock()  # torch.compile must not trace beside another thread's compiled call


@torch.no_grad()
def fuse_norms(model: nn.Module) -> None:
    """Gives torch's one kernel to each hand-written RMS norm that is seen to compute the same."""
    for module in model.modules():
        weight, epsilon = getattr(module, "weight", None), getattr(module, "variance_epsilon", None)
        if weight is not None and epsilon is not None and weight.dim() == 1:
            fused = partial(_rms_norm, weight, epsilon)
            sample = torch.linspace(-1, 3, len(weight), device=weight.device)[None]
            if torch.allclose(fused(sample), module(sample), rtol=1e-4, atol=1e-6):
                module.forward = fused


def _rms_norm(weight: Tensor, epsilon: float, states: Tensor) -> Tensor:
    return F.rms_norm(states.float(), weight.shape, weight, epsilon)


class CompiledBlocks:
    """Compiles a model's blocks, which share one graph, once it has had enough work. Only bfloat16 passes use it."""

    def __init__(self, blocks: nn.ModuleList) -> None:
        self.blocks, self.tokens, self.compiled, self.failed = blocks, 0, False, False

    @contextmanager
    def passing(self, tokens: int) -> Iterator[None]:
        """Around each forward pass. Kernels run on after their launch, so threads still overlap."""
        with _launching:
            self.tokens += tokens
            if self.tokens > COMPILE_AFTER_TOKENS and not self.compiled:
                self.compiled = torch._dynamo.config.allow_unspec_int_on_nn_module = True  # as each knows its index
                for block in self.blocks:
                    block.forward = partial(self._forward, block.forward, torch.compile(block.forward, dynamic=True))
            yield

    def _forward(
        self, plain: Callable[..., Any], compiled: Callable[..., Any], states: Tensor, *rest: Any, **options: Any
    ) -> Any:
        if not self.failed and min(states.shape) > 1 and torch.is_autocast_enabled(states.device.type):
            try:
                return compiled(states, *rest, **options)
            except torch._dynamo.exc.TorchDynamoException as error:  # no C compiler, say
                log.warning("The scorer runs without torch.compile, and more slowly: %s", str(error)[:200])
                self.failed = True
        return plain(states, *rest, **options)
