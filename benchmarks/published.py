"""The published procedures, written anew in plain transformers: float32, and one text a forward pass."""

import re

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHUNK = 20  # masked texts in one call of `generate`
SPAN, MASK_RATE = 2, 0.15


class PublishedScorer:
    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(DEVICE)

    def forward(self, text: str) -> tuple[torch.Tensor, torch.Tensor]:
        ids = self.tokenizer(text, return_tensors="pt").input_ids.to(DEVICE)
        return self.model(ids).logits[0, :-1], ids[0, 1:]

    def log_prob(self, text: str) -> float:
        return -torch.nn.functional.cross_entropy(*self.forward(text)).item()

    def ranks(self, text: str) -> torch.Tensor:
        logits, targets = self.forward(text)
        return (logits.argsort(-1, descending=True) == targets[:, None]).nonzero()[:, 1].float() + 1

    def entropy(self, text: str) -> float:
        logits, _ = self.forward(text)
        return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1).mean().item()

    def baselines(self, text: str) -> tuple[float, ...]:
        """Each from its own pass."""
        return (
            self.log_prob(text),
            self.ranks(text).mean().item(),
            self.ranks(text).log().mean().item(),
            self.entropy(text),
        )

    def fast_detectgpt(self, text: str) -> float:
        logits, targets = self.forward(text)
        log_probs, probabilities = logits.log_softmax(-1), logits.softmax(-1)
        mean = (probabilities * log_probs).sum(-1)
        variance = (probabilities * log_probs.square()).sum(-1) - mean.square()
        return ((log_probs.gather(1, targets[:, None]).sum() - mean.sum()) / variance.sum().sqrt()).item()


class PublishedBinoculars:
    """Reads the first 512 tokens of a text, as the original does."""

    def __init__(self, scorer: str, reference: str) -> None:
        self.scorer, self.reference = PublishedScorer(scorer), PublishedScorer(reference)

    def score(self, text: str) -> float:
        ids = self.scorer.tokenizer(text, return_tensors="pt", truncation=True, max_length=512).input_ids.to(DEVICE)
        own, other = (each.model(ids).logits[0] for each in (self.scorer, self.reference))
        cross_entropy = torch.nn.functional.cross_entropy
        return -(cross_entropy(own[:-1], ids[0, 1:]) / cross_entropy(own, other.softmax(-1))).item()


class PublishedFiller:
    """A rewrite with too few fills is masked and sampled again. The original tries for ever; this gives up."""

    def __init__(self, name: str, attempts: int) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32).to(DEVICE)
        self.random, self.attempts = np.random.default_rng(0), attempts

    def rewrite(self, texts: list[str]) -> list[str]:
        rewrites = list(texts)
        for start in range(0, len(texts), CHUNK):
            waiting = list(range(start, min(start + CHUNK, len(texts))))
            for _ in range(self.attempts):
                filled = dict(zip(waiting, self._attempt([texts[index] for index in waiting]), strict=True))
                for index, rewrite in filled.items():
                    rewrites[index] = rewrite or texts[index]
                if not (waiting := [index for index in waiting if not filled[index]]):
                    break
        return rewrites

    def _attempt(self, texts: list[str]) -> list[str | None]:
        masked = [self._mask(text) for text in texts]
        counts = [text.count("<extra_id_") for text in masked]
        batch = self.tokenizer(masked, return_tensors="pt", padding=True).to(DEVICE)
        last = self.tokenizer.convert_tokens_to_ids(f"<extra_id_{max(counts)}>")
        output = self.model.generate(**batch, max_length=150, do_sample=True, top_k=50, eos_token_id=last)
        rewrites = []
        for text, count, decoded in zip(masked, counts, self.tokenizer.batch_decode(output), strict=True):
            fills = [fill.strip() for fill in re.split(r"<extra_id_\d+>", re.sub("<pad>|</s>", "", decoded))[1:-1]]
            for number, fill in enumerate(fills[:count]):
                text = text.replace(f"<extra_id_{number}>", fill)
            rewrites.append(text if len(fills) >= count else None)
        return rewrites

    def _mask(self, text: str) -> str:
        words: list[str | None] = list(text.split(" "))
        remaining = int(MASK_RATE * len(words) / SPAN)
        while remaining:
            start = self.random.integers(len(words) - SPAN)
            if None not in words[max(start - 1, 0) : start + SPAN + 1]:
                words[start : start + SPAN] = [None]
                remaining -= 1
        numbers = iter(range(len(words)))
        return " ".join(f"<extra_id_{next(numbers)}>" if word is None else word for word in words)


def detectgpt(scorer: PublishedScorer, filler: PublishedFiller, texts: list[str], perturbations: int) -> list[float]:
    rewrites = filler.rewrite([text for text in texts for _ in range(perturbations)])
    perturbed = np.reshape([scorer.log_prob(rewrite) for rewrite in rewrites], (len(texts), perturbations))
    originals = np.array([scorer.log_prob(text) for text in texts])
    return ((originals - perturbed.mean(1)) / np.maximum(perturbed.std(1), 1e-9)).tolist()
