"""The engines that are timed. Each loads its models and returns a function from texts to one score a text."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks import published
from benchmarks.published import DEVICE, PublishedFiller, PublishedScorer

Scores = Callable[[list[str]], list[float]]


@dataclass(frozen=True)
class Task:
    detectors: str  # the first is the score that is compared
    scorer: str
    filler: str
    perturbations: int | None = None
    attempts: int = 10  # of the published filler

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "attempts"}


def published_procedure(task: Task) -> Scores:
    scorer = PublishedScorer(task.scorer)
    if task.detectors == "detectgpt":
        filler = PublishedFiller(task.filler, task.attempts)
        return lambda texts: published.detectgpt(scorer, filler, texts, task.perturbations or 100)
    if "," in task.detectors:
        return lambda texts: [scorer.baselines(text)[0] for text in texts]
    return lambda texts: list(map(getattr(scorer, task.detectors), texts))


def stock_bfloat16(task: Task) -> Scores:
    """What a careful user would write: batches of similar length, and a float32 loss."""
    tokenizer = AutoTokenizer.from_pretrained(task.scorer)
    model = AutoModelForCausalLM.from_pretrained(task.scorer, dtype=torch.bfloat16).to(DEVICE)
    budget = 16_384 if DEVICE == "cuda" else 1024

    def log_probs(texts: list[str]) -> list[float]:
        from detectors.engine.batching import by_length

        encoded, scores = tokenizer(texts).input_ids, [0.0] * len(texts)
        for batch in by_length([len(ids) for ids in encoded], budget, most_padding=0.2):
            rows = [torch.tensor(encoded[index], device=DEVICE) for index in batch]
            logits = model(torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), use_cache=False).logits
            for index, row, own in zip(batch, rows, logits, strict=True):
                scores[index] = -torch.nn.functional.cross_entropy(own[: len(row) - 1].float(), row[1:]).item()
        return scores

    return log_probs


def ctranslate2(task: Task, compute_type: str) -> Scores:
    import ctranslate2

    tokenizer = AutoTokenizer.from_pretrained(task.scorer)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(task.scorer).convert(folder, force=True)
        lanes = {"inter_threads": torch.get_num_threads(), "intra_threads": 1} if DEVICE == "cpu" else {}
        generator = ctranslate2.Generator(folder, DEVICE, compute_type=compute_type, **lanes)

    def log_probs(texts: list[str]) -> list[float]:
        tokens = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts).input_ids]
        results = generator.score_batch(tokens, max_batch_size=1024, batch_type="tokens", max_input_length=0)
        return [float(np.mean(result.log_probs)) for result in results]

    return log_probs


def curvescan(task: Task, precision: str = "auto") -> Scores:
    from detectors import Scanner

    scanner = Scanner(precision=precision, **task.options())
    return lambda texts: scanner.score(texts)[f"score_{task.detectors.split(',')[0]}"].to_pylist()
