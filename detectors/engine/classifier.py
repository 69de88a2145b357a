"""The probability of the machine class under a sequence classifier."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detectors.engine.batching import pad, run_batched
from detectors.engine.device import Device
from detectors.engine.linear import swap_linears
from detectors.engine.loading import load_config, load_weights
from detectors.engine.tokens import Tokenizer
from detectors.errors import InputError
from detectors.hub import Checkpoint, Model
from detectors.needs import Floats, Need, Statistic
from detectors.settings import EngineSettings

_MACHINE_WORDS = {"ai", "chatgpt", "fake", "generated", "gpt", "llm", "machine", "synthetic"}
_NOT_MACHINE_WORDS = {"human", "no", "non", "not"}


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


class LocalClassifier:
    def __init__(self, spec: Model, label: str | None, settings: EngineSettings) -> None:
        device = Device.choose(settings)
        # No tolerance is stated for an arbitrary classifier, so `auto` stays in float32.
        self.device = replace(device, dtypes=device.dtypes[-1:])
        self.machine = machine_class(spec.checkpoint, label)
        self.tokenizer = Tokenizer(spec.checkpoint)
        self.room = spec.context - len(self.tokenizer.prefix) - len(self.tokenizer.suffix)
        self.model = load_weights(spec.checkpoint, "classifier")
        if getattr(self.model.config, "pad_token_id", 0) is None:  # decoders refuse a batch without one
            self.model.config.pad_token_id = -1
        swap_linears(self.model, self.device)

    def measure(self, texts: Sequence[str], needs: Sequence[Need]) -> dict[Need, Floats]:
        """A text longer than the context is cut into equal parts, whose probabilities are averaged."""
        encoded = self.tokenizer.encode(texts)
        parts = [
            (text, part.tolist())
            for text, ids in enumerate(encoded)
            if ids
            for part in np.array_split(ids, math.ceil(len(ids) / self.room))
        ]
        framed = [self.tokenizer.prefix + ids + self.tokenizer.suffix for _, ids in parts]
        lengths, sums = np.array([len(ids) for ids in encoded], dtype=np.float64), np.zeros(len(texts))
        # No padding: decoders and XLNet read their verdict at the last position.
        probabilities = run_batched(self.device, self._classify, framed, most_padding=0)
        for (text, ids), probability in zip(parts, probabilities, strict=True):
            sums[text] += probability * len(ids)
        means = sums / np.where(lengths > 0, lengths, np.nan)
        return {need: means if need.statistic == Statistic.MACHINE_PROBABILITY else lengths for need in needs}

    def _classify(self, rows: list[list[int]]) -> list[float]:
        ids, real = pad(rows, self.device)
        with self.device.computing_in(self.device.dtypes[0]):
            logits = self.model(input_ids=ids, attention_mask=real.long()).logits.double()
        return (logits.softmax(-1) if logits.shape[1] > 1 else logits.sigmoid())[:, self.machine].tolist()
