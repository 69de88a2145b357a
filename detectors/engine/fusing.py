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

COMPILE_AFTER_TOKENS = 10_000_000  # about as many as it takes to win back the 10 to 20 s of compiling
_launching = threading.Lock()  # torch.compile must not trace beside another thread's compiled call


class FusedNorm(nn.Module):
    def __init__(self, weight: Tensor, epsilon: float) -> None:
        super().__init__()
        self.weight, self.epsilon = weight, epsilon

    def forward(self, states: Tensor) -> Tensor:
        return F.rms_norm(states.float(), self.weight.shape, self.weight, self.epsilon)


@torch.no_grad()
def fuse_norms(model: nn.Module) -> None:
    """Swaps torch's one kernel in for each hand-written RMS norm that is seen to compute the same."""
    for name, child in model.named_children():
        weight, epsilon = getattr(child, "weight", None), getattr(child, "variance_epsilon", None)
        if weight is None or epsilon is None or weight.dim() != 1:
            fuse_norms(child)
            continue
        fused, sample = FusedNorm(weight, epsilon), torch.linspace(-1, 3, len(weight), device=weight.device)[None]
        if torch.allclose(fused(sample), child(sample), rtol=1e-4, atol=1e-6):
            model._modules[name] = fused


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
