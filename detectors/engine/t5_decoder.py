"""One decoding step of T5, over a cache that is allocated once."""

import math
import threading
from dataclasses import dataclass, fields
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from detectors.engine.device import Device


@dataclass
class Rows:
    """Tensors whose first axis is the sequences still being decoded."""

    def keep(self, count: int, holes: Tensor, movers: Tensor) -> None:
        """Shrink to `count` rows, moving the survivors beyond it into the holes. Other rows are not copied."""
        for spec in fields(self):
            tensor = getattr(self, spec.name)
            tensor[holes] = tensor[movers]
            setattr(self, spec.name, tensor[:count])


@dataclass
class Cache(Rows):
    encoded: Tensor  # (rows, source, model)
    source_bias: Tensor  # (rows, 1, source): minus infinity on padding
    past: Tensor  # (rows, steps, layers, key or value, heads, head)


class T5Decoder:
    """Uses the stock layers, and must be built before their weights are swapped.

    Cross-attention folds the key and value projections into the query and the result, and so attends to the encoder's
    output itself. That is exact, and spares computing, storing and rereading a key and a value for every layer.
    """

    def __init__(self, model: Any, device: Device) -> None:
        self.model, self.device, self.dtype = model, device, device.dtypes[0]
        self.past_dtype = torch.float32 if device.type == "cpu" else self.dtype  # SDPA's faster type for one query
        self._lane = threading.local()  # each thread reuses its cache from batch to batch
        config = model.config
        self.heads, self.head_size = config.num_heads, config.d_kv
        # T5 scales its output and T5 1.1 does not. Only T5's own configuration has a field for that.
        tied = model.lm_head.weight is model.shared.weight and config.model_type != "mt5"
        self.output_scale = config.d_model**-0.5 if getattr(config, "scale_decoder_outputs", tied) else 1.0

        def by_head(layer: Any) -> Tensor:  # (heads, head, model)
            return layer.weight.view(self.heads, self.head_size, -1).to(device.type, self.dtype)

        crossing = [block.layer[1].EncDecAttention for block in model.decoder.block]
        self.cross_keys = [by_head(attention.k) for attention in crossing]
        self.cross_values = [by_head(attention.v).mT.contiguous() for attention in crossing]
        for attention in crossing:
            del attention.k, attention.v

    def position_biases(self, steps: int) -> list[Tensor]:
        """(1, heads, steps, steps) for each layer. A layer without its own uses that of the one before."""
        biases: list[Tensor] = []
        for block in self.model.decoder.block:
            attention = block.layer[0].SelfAttention
            biases.append(attention.compute_bias(steps, steps) if attention.has_relative_attention_bias else biases[-1])
        return [bias.contiguous() for bias in biases]

    def cache_bytes(self, steps: int) -> int:
        """Of one row."""
        return steps * len(self.cross_keys) * 2 * self.heads * self.head_size * self.past_dtype.itemsize

    def start(self, encoded: Tensor, real: Tensor, steps: int) -> Cache:
        bias = torch.zeros_like(real, dtype=self.dtype).masked_fill_(~real, -torch.inf)[:, None]
        shape = (len(encoded), steps, len(self.cross_keys), 2, self.heads, self.head_size)
        size = math.prod(shape)
        if len(getattr(self._lane, "buffer", ())) < size:
            self._lane.buffer = ()  # frees the old one first
            self._lane.buffer = encoded.new_empty(size, dtype=self.past_dtype)
        return Cache(encoded.to(self.dtype), bias, self._lane.buffer[:size].view(shape))

    def step(self, tokens: Tensor, position: int, cache: Cache, biases: list[Tensor]) -> Tensor:
        """Logits (rows, vocabulary) for the tokens after these."""
        decoder, rows = self.model.decoder, len(tokens)
        hidden = decoder.embed_tokens(tokens)
        for layer, block in enumerate(decoder.block):
            own, cross, feed_forward = block.layer

            attention, normed = own.SelfAttention, own.layer_norm(hidden).to(self.dtype)
            past = cache.past[:, : position + 1, layer]
            past[:, -1, 0] = attention.k(normed).view(rows, self.heads, -1)
            past[:, -1, 1] = attention.v(normed).view(rows, self.heads, -1)
            query = attention.q(normed).view(rows, self.heads, 1, -1)
            keys, values = past.permute(2, 0, 3, 1, 4)
            bias = biases[layer][:, :, position : position + 1, : position + 1]
            with self.device.computing_in(self.past_dtype):
                attended = F.scaled_dot_product_attention(query.to(self.past_dtype), keys, values, bias, scale=1.0)
            hidden = hidden + attention.o(attended.reshape(rows, -1))

            attention = cross.EncDecAttention
            query = attention.q(cross.layer_norm(hidden)).view(rows, self.heads, -1).transpose(0, 1)
            query = (query @ self.cross_keys[layer]).transpose(0, 1)  # (rows, heads, model)
            attended = (query @ cache.encoded.mT + cache.source_bias).softmax(-1) @ cache.encoded
            attended = (attended.transpose(0, 1) @ self.cross_values[layer]).transpose(0, 1)
            hidden = feed_forward(hidden + attention.o(attended.reshape(rows, -1)))
        return self.model.lm_head(decoder.final_layer_norm(hidden) * self.output_scale)
