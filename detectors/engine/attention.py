"""Attention for CPUs with bfloat16, where plain batched products are about twice as fast as torch's fused kernel."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "curvescan_blocks"
BLOCK = 128  # queries at a time; the keys after a block are skipped
_FUTURE = torch.full((BLOCK, BLOCK), -torch.inf, dtype=torch.bfloat16).triu(1)


def causal_in_blocks(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Takes (batch, heads, length, dim) and gives (batch, length, heads, dim). Anything unusual goes to SDPA."""
    batch, heads, length, dim = query.shape
    plain = attention_mask is None and key.shape[2] == length and options.get("position_bias") is None
    if not (plain and getattr(module, "is_causal", False) and torch.is_autocast_enabled("cpu")):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)

    groups = key.shape[1]  # of query heads that share keys
    query = (query * (options.get("scaling") or dim**-0.5)).bfloat16().unflatten(1, (groups, -1))
    key, value = (tensor.bfloat16().flatten(0, 1) for tensor in (key, value))
    output = value.new_empty(batch, length, heads, value.shape[-1])
    for start in range(0, length, BLOCK):
        stop = min(start + BLOCK, length)
        size = stop - start
        scores = query[..., start:stop, :].reshape(batch * groups, -1, dim) @ key[:, :stop].mT
        scores.view(-1, size, stop)[..., start:] += _FUTURE[:size, :size]
        output[:, start:stop] = (scores.softmax(-1) @ value[:, :stop]).view(batch, heads, size, -1).transpose(1, 2)
    return output, None


AttentionInterface.register(NAME, causal_in_blocks)
AttentionMaskInterface.register(NAME, sdpa_mask)  # None when purely causal, so sliding windows still get their mask


def use_block_attention(model: PreTrainedModel) -> None:
    if model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        model.set_attn_implementation(NAME)
