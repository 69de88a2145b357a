"""Token statistics of texts, from one forward pass a model."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from detectors.engine.batching import pad, run_batched
from detectors.engine.causal import CausalLM
from detectors.engine.device import Device
from detectors.engine.precision import independent_tokens
from detectors.engine.resident import resident
from detectors.engine.statistics import Predictions
from detectors.engine.statistics_cpu import CpuPredictions
from detectors.engine.tokens import shared_tokenizer
from detectors.hub import Model
from detectors.needs import COUNTS, OF_THE_VOCABULARY, Ids, Need, Statistic
from detectors.settings import EngineSettings

# Logits that exist at once, and logits that are reduced at once: on a CPU the second lot must stay in the cache.
HEAD_LOGITS = {"cpu": 7_000_000, "cuda": 128_000_000}
BLOCK_LOGITS = {"cpu": 800_000, "cuda": 128_000_000}

# Of one run: a value for each position, or for a hidden layer its sum over them.
Reading = dict[Need, np.ndarray]


@dataclass(frozen=True)
class Run:
    """Tokens that fit in the context. Those before `first` are context only."""

    text: int
    ids: Ids
    first: int
    ends_text: bool

    def __len__(self) -> int:
        return len(self.ids)


def runs_of(text: int, ids: Ids, context: int) -> Iterator[Run]:
    """Predict each token but the first exactly once. Overflow is predicted with at least half a context before it."""
    done = 1
    while done < len(ids):
        stop = min(len(ids), context if done == 1 else done + context // 2)
        start = max(0, stop - context)
        yield Run(text, ids[start:stop], done - start, stop == len(ids))
        done = stop


@cache
def fastest_predictions(device_type: str) -> type[Predictions]:
    if device_type == "cpu":
        return CpuPredictions
    try:
        from detectors.engine.statistics_cuda import CudaPredictions

        zeros = torch.zeros(1, 2, device=device_type)
        CudaPredictions(zeros, zeros[:, 0].long(), zeros[:, 0])
    except Exception as error:  # Triton needs a C compiler and Python's headers, and fails in many ways without
        logging.getLogger("curvescan").warning("Token statistics run without Triton, and more slowly: %s", error)
        return Predictions
    return CudaPredictions


class LocalScorer:
    """Models that share a vocabulary, so that statistics across them need no logits to leave the process."""

    def __init__(self, models: Sequence[Model], settings: EngineSettings) -> None:
        self.device, self.tolerance = Device.choose(settings, checks_int8=True), settings.tolerance
        self.tokenizer = shared_tokenizer([model.checkpoint for model in models])
        self.models = {model.checkpoint.name: resident(CausalLM, model, self.device) for model in models}
        self.context = min(model.context for model in models)
        self.vocabulary = self.tokenizer.backend.get_vocab_size()
        self.predictions = fastest_predictions(self.device.type)

    def measure(self, texts: Sequence[str], needs: Sequence[Need]) -> dict[Need, Any]:
        """A value a text for each need; NaN where a text has no token to predict."""
        encoded = [np.array(self.tokenizer.prefix + ids, np.int64) for ids in self.tokenizer.encode(texts)]
        lengths = np.array([len(ids) for ids in encoded], dtype=np.float64)
        readings = self._read(encoded, [need for need in needs if need.statistic not in COUNTS + OF_THE_VOCABULARY])

        def result(need: Need) -> Any:
            if need.statistic in COUNTS:
                return np.maximum(lengths - (need.statistic == Statistic.PREDICTED), 0)
            if need.statistic in OF_THE_VOCABULARY:
                return [
                    ids[1:] if need.statistic == Statistic.TOKEN else self.tokenizer.kinds[ids[1:]] for ids in encoded
                ]
            if need.statistic == Statistic.HIDDEN:
                width = self.models[need.model].model.config.get_text_config().hidden_size
                sums = np.reshape([sum((run[need] for run in runs), np.zeros(width)) for runs in readings], (-1, width))
                return sums / np.where(lengths > 2, lengths - 2, np.nan)[:, None]
            stops = lengths.astype(int) - (need.statistic != Statistic.CROSS_ENTROPY)
            by_token = [
                np.concatenate([[], *(run[need] for run in runs)])[:stop]
                for runs, stop in zip(readings, stops, strict=True)
            ]
            if need.by_token:
                return by_token
            if need.statistic == Statistic.TRACE:
                return [np.stack(pair) for pair in zip(self.tokenizer.starts_after_first(texts), by_token, strict=True)]
            return np.array([values.mean() if len(values) else np.nan for values in by_token])

        return {need: result(need) for need in needs}

    def _read(self, encoded: list[Ids], needs: list[Need]) -> list[list[Reading]]:
        """For each text, a reading of each of its runs."""
        names = sorted({name for need in needs for name in (need.model, need.reference) if name})
        by_dtypes: dict[tuple[torch.dtype, ...], list[Run]] = {}
        for text, tokens in enumerate(independent_tokens(encoded).tolist() if needs else ()):
            dtypes = tuple(self.models[name].dtype_for(tokens, self.tolerance) for name in names)
            by_dtypes.setdefault(dtypes, []).extend(runs_of(text, encoded[text], self.context))
        readings: list[list[Reading]] = [[] for _ in encoded]
        for dtypes, runs in by_dtypes.items():
            function = partial(self._forward, needs=needs, dtypes=dict(zip(names, dtypes, strict=True)))
            for run, reading in zip(runs, run_batched(self.device, function, runs), strict=True):
                readings[run.text].append(reading)
        return readings

    def _forward(self, runs: list[Run], needs: list[Need], dtypes: dict[str, torch.dtype]) -> list[Reading]:
        # Position t predicts token t + 1. Cross-entropy also counts the position after a text's last token.
        crossed = any(need.statistic == Statistic.CROSS_ENTROPY for need in needs)
        ids, _ = pad([run.ids for run in runs], self.device)
        bounds = np.array([[run.first - 1, len(run) - 1] for run in runs])
        stops = bounds[:, 1] + [run.ends_text and crossed for run in runs]
        columns = np.arange(stops.max())
        predicting = (bounds[:, :1] <= columns) & (columns < stops[:, None])
        rows, positions = torch.tensor(np.stack(predicting.nonzero()), device=ids.device)
        # A probe leaves out the first position, whose huge activations would swamp the mean.
        counted = torch.tensor((bounds[:, :1].clip(1) <= columns) & (columns < bounds[:, 1:]), device=ids.device)

        states: dict[str, torch.Tensor] = {}
        sums: dict[Need, torch.Tensor] = {}
        by_token = [need for need in needs if need.statistic != Statistic.HIDDEN]
        for name, dtype in dtypes.items():
            probes = [need for need in needs if need.statistic == Statistic.HIDDEN and need.model == name]
            predicts = any(name in (need.model, need.reference) for need in by_token)
            with self.models[name].taps.reading([need.layer for need in probes], then_stop=not predicts) as layers:
                states[name] = self.models[name].states(ids[:, : len(columns)], dtype)[rows, positions]
            sums |= {need: (counted[:, None].float() @ layers[need.layer].float())[:, 0] for need in probes}
        readings: dict[Need, Any] = {need: each.cpu().numpy() for need, each in sums.items()}
        if by_token:
            targets = ids.roll(-1, dims=1)[rows, positions]
            values = torch.cat(list(self._statistics(states, targets, by_token, dtypes))).cpu().numpy()
            blocks = np.split(values, (stops - bounds[:, 0]).cumsum()[:-1])
            readings |= {need: [block[:, place] for block in blocks] for place, need in enumerate(by_token)}
        return [{need: each[index] for need, each in readings.items()} for index in range(len(runs))]

    def _statistics(
        self, states: dict[str, torch.Tensor], targets: torch.Tensor, needs: list[Need], dtypes: dict[str, torch.dtype]
    ) -> Iterator[torch.Tensor]:
        """Blocks of (position, need). The logits of a whole batch never exist at once."""
        head_rows = max(HEAD_LOGITS[self.device.type] // self.vocabulary, 64)
        block_rows = max(BLOCK_LOGITS[self.device.type] // self.vocabulary, 1)
        for start in range(0, len(targets), head_rows):
            chunk = slice(start, start + head_rows)
            logits = {
                name: self.models[name].logits(states[name][chunk], targets[chunk], dtypes[name]) for name in states
            }
            for offset in range(0, len(targets[chunk]), block_rows):
                block = slice(offset, offset + block_rows)
                of = {
                    name: self.predictions(every[block], targets[chunk][block], exact[block])
                    for name, (every, exact) in logits.items()
                }
                yield torch.stack(
                    [of[need.model].statistic(need.statistic, of[need.reference or need.model]) for need in needs], 1
                )
