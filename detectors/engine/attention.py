"""Attention for CPUs as plain batched products: in bfloat16, about twice as fast as torch's fused kernel."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from detectors.engine.device import Device
from detectors.engine.int8 import lane

NAME = "curvescan_blocks"
# Queries at a time; in a decoder, the keys after a block are skipped. float32 serves beside int8 layers.
BLOCKS = {torch.bfloat16: 128, torch.float32: 48}
_FUTURES = {dtype: torch.full((size, size), -torch.inf, dtype=dtype).triu(1) for dtype, size in BLOCKS.items()}


def in_blocks(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Takes (batch, heads, length, dim) and gives (batch, length, heads, dim). Anything unusual goes to SDPA."""
    batch, heads, length, dim = query.shape
    causal, bias = getattr(module, "is_causal", None), options.get("position_bias")
    scale, in_bfloat16 = options.get("scaling") or dim**-0.5, torch.is_autocast_enabled("cpu")
    if in_bfloat16 and causal and bias is None and length == 1:
        return _one_step(query * scale, key, value, attention_mask), None
    usual = (attention_mask is None and bias is None) if causal else bias is not None  # a decoder, or T5's encoder
    if not (usual and key.shape[2] == length and (in_bfloat16 or lane.is_on)):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)

    dtype = torch.bfloat16 if in_bfloat16 else torch.float32
    groups = key.shape[1]  # of query heads that share keys
    query = (query * scale).to(dtype).unflatten(1, (groups, -1))
    key, value = (tensor.to(dtype).flatten(0, 1) for tensor in (key, value))
    output = value.new_empty(batch, length, heads, value.shape[-1])
    for start in range(0, length, BLOCKS[dtype]):
        size = min(BLOCKS[dtype], length - start)
        rows, seen = slice(start, start + size), start + size if causal else length
        keys = key[:, :seen].contiguous()  # or torch would copy it transposed, which is far slower
        scores = query[..., rows, :].reshape(batch * groups, -1, dim) @ keys.mT
        by_head = scores.view(batch, heads, size, seen)
        if bias is None:
            by_head[..., start:] += _FUTURES[dtype][:size, :size]
        else:
            by_head += bias[:, :, rows].to(dtype, memory_format=torch.contiguous_format)
            if attention_mask is not None:  # of padding, so the same for every query
                by_head += torch.where(attention_mask[:, :, :1], 0, -torch.inf).to(dtype)
        output[:, rows] = (scores.softmax(-1) @ value[:, :seen]).view(batch, heads, size, -1).transpose(1, 2)
    return output, None


def _one_step(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """Of decoding, where the fused kernel is seven times slower. The cache is read without a cast."""
    with torch.autocast("cpu", enabled=False):
        scores = query.to(key.dtype).reshape(*key.shape[:2], -1, key.shape[-1]) @ key.mT
        scores = scores if mask is None else scores.masked_fill_(~mask, -torch.inf)
        return (scores.softmax(-1).to(value.dtype) @ value).flatten(1, 2)[:, None]


AttentionInterface.register(NAME, in_blocks)
AttentionMaskInterface.register(NAME, sdpa_mask)  # None when purely causal, so sliding windows still get their mask


def use_block_attention(model: PreTrainedModel, device: Device) -> None:
    if device.type == "cpu" and model.config._attn_implementation == "sdpa":
        model.config._attn_implementation = NAME  # `set_attn_implementation` passes over T5's stacks
