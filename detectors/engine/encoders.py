"""Models that give one output for a whole text: a classifier's probability, or an encoder's summary token."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from detectors.engine.batching import pad, run_batched
from detectors.engine.device import Device
from detectors.engine.linear import preparing_int8, swap_linears
from detectors.engine.loading import Kind, load_config, load_weights
from detectors.engine.precision import PROBE, PROBE_TOKENS
from detectors.engine.tokens import Tokenizer
from detectors.errors import InputError
from detectors.hub import Checkpoint, Model
from detectors.needs import COUNTS, Floats, Need
from detectors.settings import EngineSettings

_MACHINE_WORDS = {"ai", "chatgpt", "fake", "generated", "gpt", "llm", "machine", "synthetic"}
_NOT_MACHINE_WORDS = {"human", "no", "non", "not"}
MOST_INT8_ERROR = 0.15  # of a classifier's log-odds on the probe; whole passages err several times as much


def machine_class(checkpoint: Checkpoint, label: str | None) -> int:
    labels: dict[int, str] = load_config(checkpoint).id2label
    if label is None:
        words = {index: set(re.findall("[a-z]+", name.lower())) for index, name in labels.items()}
        found = [index for index in labels if words[index] & _MACHINE_WORDS and not words[index] & _NOT_MACHINE_WORDS]
    else:
        found = [index for index, name in labels.items() if label.lower() in (name.lower(), str(index))]
    if len(found) != 1:
        raise InputError(
            f"Which class of {checkpoint.name} means machine? Pass --classifier-label with one of: "
            f"{', '.join(labels.values())}."
        )
    return found[0]


class WholeTextModel(ABC):
    def __init__(self, spec: Model, kind: Kind, settings: EngineSettings, rough: bool = False) -> None:
        """Under `auto`, a `rough` model takes the fastest precision and any other float32."""
        device = Device.choose(settings, checks_int8=rough)
        fastest = device.dtypes if torch.int8 in device.dtypes else device.dtypes[:1]  # int8 is fitted to float32
        self.device = replace(device, dtypes=fastest if rough else device.dtypes[-1:])
        self.tokenizer = Tokenizer.of(spec.checkpoint)
        self.room = spec.context - len(self.tokenizer.prefix) - len(self.tokenizer.suffix)
        self.model = load_weights(spec.checkpoint, kind)
        self.most_padding = None if self._ignores_padding() else 0  # without any, a GPU gets a batch for each length
        self.shape: tuple[int, ...] = ()  # of a text's output
        swap_linears(self.model, self.device)

    def _ignores_padding(self) -> bool:
        return True

    @abstractmethod
    def _read(self, ids: Tensor, real: Tensor) -> Tensor: ...

    def measure(self, texts: Sequence[str], needs: Sequence[Need]) -> dict[Need, Floats]:
        """A text longer than the context is cut into equal parts, whose outputs are averaged."""
        encoded = self.tokenizer.encode(texts)
        parts = [
            (text, part.tolist())
            for text, ids in enumerate(encoded)
            if ids
            for part in np.array_split(ids, math.ceil(len(ids) / self.room))
        ]
        framed = [self.tokenizer.prefix + ids + self.tokenizer.suffix for _, ids in parts]
        lengths, means = np.array([len(ids) for ids in encoded], dtype=np.float64), np.zeros((len(texts), *self.shape))
        outputs = run_batched(self.device, self._forward, framed, most_padding=self.most_padding)
        for (text, ids), output in zip(parts, outputs, strict=True):
            means[text] += output * len(ids) / lengths[text]
        means[lengths == 0] = np.nan
        return {need: lengths if need.statistic in COUNTS else means for need in needs}

    def _forward(self, rows: list[list[int]]) -> list[np.ndarray]:
        with self.device.computing_in(self.device.dtypes[0]):
            return list(self._read(*pad(rows, self.device, fill=self.tokenizer.padding)).double().cpu().numpy())


class LocalClassifier(WholeTextModel):
    def __init__(self, spec: Model, label: str | None, settings: EngineSettings) -> None:
        super().__init__(spec, "classifier", settings, settings.is_rough)
        self.machine = machine_class(spec.checkpoint, label)
        if torch.int8 in self.device.dtypes and not self._is_close_in_int8():
            self.device = replace(self.device, dtypes=(torch.float32,))

    def _is_close_in_int8(self) -> bool:
        width = min(PROBE_TOKENS, self.room)
        texts = [(ids * width)[:width] for ids in self.tokenizer.encode(PROBE)]
        probe = pad([self.tokenizer.prefix + ids + self.tokenizer.suffix for ids in texts], self.device)
        with preparing_int8(self.model, self.device):
            exact = self._read(*probe)
        with self.device.computing_in(torch.int8):
            return bool((self._read(*probe).logit() - exact.logit()).abs().max() < MOST_INT8_ERROR)

    def _ignores_padding(self) -> bool:
        """Decoders and XLNet may read their verdict at the last position."""
        if getattr(self.model.config, "pad_token_id", 0) is None:  # decoders refuse a batch without one
            self.model.config.pad_token_id = -1
        ids = self.tokenizer.prefix + self.tokenizer.encode(PROBE[:1])[0][: self.room // 2] + self.tokenizer.suffix
        cpu, widths = replace(self.device, type="cpu"), (len(ids), len(ids) + min(8, self.room // 2))
        inputs = (pad([ids], cpu, width, self.tokenizer.padding) for width in widths)
        alone, padded = (self.model(input_ids=each, attention_mask=real.long()).logits for each, real in inputs)
        return torch.allclose(alone, padded, atol=1e-4)

    def _read(self, ids: Tensor, real: Tensor) -> Tensor:
        logits = self.model(input_ids=ids, attention_mask=real.long()).logits.double()
        return (logits.softmax(-1) if logits.shape[1] > 1 else logits.sigmoid())[:, self.machine]


class LocalEncoder(WholeTextModel):
    def __init__(self, spec: Model, settings: EngineSettings) -> None:
        super().__init__(spec, "encoder", settings)
        self.shape = (self.model.config.hidden_size,)

    def _read(self, ids: Tensor, real: Tensor) -> Tensor:
        """The summary token comes first, or last where the tokenizer puts nothing before a text, as XLNet's does."""
        states = self.model(input_ids=ids, attention_mask=real.long()).last_hidden_state
        return states[:, 0] if self.tokenizer.prefix else states[range(len(ids)), real.sum(1) - 1]
