"""Llama's block in int8, with all that lies between two products done in one pass over memory."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detectors.engine import int8_kernels as kernels
from detectors.engine.attention import in_blocks
from detectors.engine.int8 import Int8Product, lane, room_for
from detectors.engine.int8_kernels import Coded
from detectors.engine.linear import TunedLinear

BLOCKS = {"LlamaDecoderLayer", "MistralDecoderLayer", "Qwen2DecoderLayer"}  # by class name; they compute the same


def fuse_int8_blocks(model: nn.Module) -> None:
    """Once the layers have their int8 products."""
    blocks: list[Any] = [each for each in model.modules() if type(each).__name__ in BLOCKS]
    for block in blocks:
        layers = [each for each in block.modules() if isinstance(each, TunedLinear)]
        if all(layer.int8 for layer in layers) and block.mlp.gate_proj.activation.function is F.silu:
            block.forward = partial(_forward, block, block.forward)


def _forward(block: Any, stock: Any, states: Tensor, **options: Any) -> Tensor:
    if not lane.is_on or options.get("use_cache") or options.get("attention_mask") is not None:
        return stock(states, **options)
    attention, mlp, residual = block.self_attn, block.mlp, states.contiguous().numpy()

    coded = _normed(residual, block.input_layernorm, attention.q_proj.int8)
    query, key, value = (
        layer.int8.of(coded).unflatten(2, (-1, attention.head_dim))
        for layer in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    query, key = (_rotated(each, *options["position_embeddings"]) for each in (query, key))
    seen, _ = in_blocks(attention, query, key, value.transpose(1, 2), None, scaling=attention.scaling)
    output = attention.o_proj.int8
    residual = output.of(output.coder(seen.flatten(2)), plus=residual).numpy()

    coded = _normed(residual, block.post_attention_layernorm, mlp.gate_proj.int8)
    gate, up = (layer.int8.unfinished(coded) for layer in (mlp.gate_proj, mlp.up_proj))
    kernels.code_gated(gate, up, mlp.down_proj.int8.coder.even, coded := room_for(up.units))
    return mlp.down_proj.int8.of(coded, plus=residual)


def _normed(x: np.ndarray, norm: Any, reader: Int8Product) -> Coded:
    even = reader.coder.even
    even = even._replace(gains=even.gains * norm.weight.detach().numpy())
    kernels.code(x, even, float(norm.variance_epsilon), coded := room_for(x))
    return coded


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    out = torch.empty(x.transpose(1, 2).shape)
    kernels.rotate(x.numpy(), cos[0].contiguous().numpy(), sin[0].contiguous().numpy(), out.numpy())
    return out
