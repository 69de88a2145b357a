"""A causal LM as a stock trunk and a separate head, tuned as far as a check against its own logits allows."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from detectors.engine.attention import use_block_attention
from detectors.engine.device import Device
from detectors.engine.fusing import CompiledBlocks, fuse_norms
from detectors.engine.head import CentredHead
from detectors.engine.int8_blocks import fuse_int8_blocks
from detectors.engine.linear import preparing_int8, swap_linears
from detectors.engine.loading import load_weights
from detectors.engine.precision import PROBE, PROBE_TOKENS, tokens_to_keep_tolerance
from detectors.engine.statistics import Predictions
from detectors.engine.taps import LayerTaps
from detectors.engine.tokens import Tokenizer
from detectors.errors import InputError
from detectors.hub import Model
from detectors.settings import TOLERANCE

log = logging.getLogger("curvescan")


class CausalLM:
    def __init__(self, spec: Model, device: Device) -> None:
        tokenizer = Tokenizer.of(spec.checkpoint)
        self.compiler: CompiledBlocks | None = None
        self._least_tokens: dict[float | None, float] = {}  # for the rough precision, by tolerance
        self.rounding: Tensor | None = None  # its errors on the probe, where there is a choice of precision
        self.name, self.device = spec.checkpoint.name, device
        self.model: Any = load_weights(spec.checkpoint, "causal")
        self.head: CentredHead | None = None  # None where the logits are more than a linear map of the trunk's output

        width = min(PROBE_TOKENS, spec.context)
        probe = torch.tensor([(tokenizer.prefix + ids * width)[:width] for ids in tokenizer.encode(PROBE)])
        try:
            self._tune(probe)
        except (InputError, torch.OutOfMemoryError):
            raise
        except (RuntimeError, AttributeError, TypeError, ValueError, IndexError) as error:
            log.info("%s runs as stock transformers in float32: %s", self.name, error)
            self.model, self.head = load_weights(spec.checkpoint, "causal").to(device.type), None
            self.device = replace(device, dtypes=(torch.float32,))
        self.taps = LayerTaps(self.model, spec.layers)
        self.compiler = CompiledBlocks(self.taps.blocks) if device.type == "cuda" else None

    def dtype_for(self, tokens: float, tolerance: float | None) -> torch.dtype:
        """Rounding errors average out over a text, so only short or repetitive texts need float32."""
        if self.rounding is None:
            return self.device.dtypes[-1]
        if tolerance not in self._least_tokens:
            self._least_tokens[tolerance] = tokens_to_keep_tolerance(self.rounding, tolerance or TOLERANCE)
        return self.device.dtypes[0] if tokens >= self._least_tokens[tolerance] else torch.float32

    def states(self, ids: Tensor, dtype: torch.dtype) -> Tensor:
        """What `logits` takes. Rows may be padded on the right: no token looks ahead."""
        trunk = self.model if self.head is None else self.model.base_model
        with self.device.computing_in(dtype), self.compiler.passing(ids.numel()) if self.compiler else nullcontext():
            output = trunk(ids, use_cache=False)
        return output.logits if self.head is None else output.last_hidden_state

    def logits(self, states: Tensor, targets: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """All logits in `dtype`, and those of the targets in float32."""
        if self.head is None:
            return states.clamp(min=-1e4), states.gather(-1, targets[..., None])[..., 0].float()
        with self.device.computing_in(dtype):
            return self.head(states), self.head.exact(states, targets)

    @torch.no_grad()
    def _tune(self, probe: Tensor) -> None:
        """Swap in the fast layers, and measure their rounding."""
        sample, stock_head, dtypes = probe[:2], self.model.get_output_embeddings(), self.device.dtypes
        expected = self.model(sample, use_cache=False).logits.log_softmax(-1)
        self._check_causal(sample, expected)
        if self._head_is_linear(stock_head, sample, expected):
            self.head = CentredHead(stock_head, expected.exp().mean((0, 1)), self.device)
            self.model.set_output_embeddings(self.head)
        swap_linears(self.model, self.device)
        if self.device.type == "cuda":
            fuse_norms(self.model)
        if self.model.is_backend_compatible():  # others may test for the name "sdpa" in their own code
            use_block_attention(self.model, self.device)

        with preparing_int8(self.model, self.device):
            finest = self._log_probs(probe if len(dtypes) > 1 else sample, dtypes[-1])
        stock = expected[:, :-1].gather(-1, sample[:, 1:, None])[..., 0]
        if not (finest[: len(sample)] - stock).abs().mean() < (1e-3 if dtypes[-1] == torch.float32 else 0.2):
            raise ValueError("the tuned layers do not reproduce its logits")
        fuse_int8_blocks(self.model)
        if len(dtypes) > 1:
            self.rounding = self._log_probs(probe, dtypes[0]) - finest

    def _head_is_linear(self, head: nn.Module | None, sample: Tensor, expected: Tensor) -> bool:
        capped = getattr(self.model.config.get_text_config(), "final_logit_softcapping", None)
        if not isinstance(head, nn.Linear) or capped:
            return False
        hidden = getattr(self.model.base_model(sample, use_cache=False), "last_hidden_state", None)
        return hidden is not None and hidden.shape[-1] == head.in_features and _agree(head(hidden), expected)

    def _check_causal(self, sample: Tensor, expected: Tensor) -> None:
        """The ends of the texts are swapped, not cut: another shape rounds otherwise, visibly so in small Pythias."""
        half = sample.shape[1] // 2
        swapped = torch.cat([sample[:, :half], sample[:, half:].flip(0)], 1)
        if not _agree(self.model(swapped, use_cache=False).logits[:, :half], expected[:, :half]):
            raise InputError(f"The model {self.name} is not causal: its predictions depend on later tokens.")

    def _log_probs(self, ids: Tensor, dtype: torch.dtype) -> Tensor:
        ids, rows = ids.to(self.device.type), []
        for states, targets in zip(self.states(ids, dtype)[:, :-1], ids[:, 1:], strict=True):
            logits, exact = self.logits(states, targets, dtype)
            rows.append(Predictions(logits, targets, exact).log_prob)
        return torch.stack(rows).cpu()


def _agree(logits: Tensor, log_probs: Tensor) -> bool:
    return logits.shape == log_probs.shape and torch.allclose(logits.log_softmax(-1), log_probs, atol=2e-3)
