"""Samples continuations of prompts from a causal LM."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import GenerationConfig

from detectors.engine.batching import run_batched
from detectors.engine.causal import CausalLM
from detectors.engine.device import Device
from detectors.engine.sampling import draw
from detectors.engine.tokens import Tokenizer
from detectors.hub import Model
from detectors.sampling import Sampling
from detectors.settings import EngineSettings

ROWS_PER_BUDGET = {"cpu": 8, "cuda": 1}  # decoding takes a token a row, so a core needs larger batches than in scoring


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    uniforms: np.ndarray  # one for each token to sample

    def __len__(self) -> int:
        return len(self.ids) + len(self.uniforms)


class Continuer:
    def __init__(self, spec: Model, sampling: Sampling, settings: EngineSettings, may_end: bool) -> None:
        """A control token ends a text that `may_end`. Otherwise none is drawn."""
        self.device, self.sampling, self.tolerance = Device.choose(settings), sampling, settings.tolerance
        self.tokenizer = Tokenizer.of(spec.checkpoint)
        self.lm = CausalLM(spec, self.device)
        control = sorted(self.tokenizer.special)
        # The checkpoint's own defaults, such as a repetition penalty, would change the distribution.
        self.lm.model.generation_config = GenerationConfig(
            do_sample=False, pad_token_id=self.tokenizer.padding, eos_token_id=control or None
        )
        self.banned = torch.tensor([] if may_end else control, dtype=torch.long, device=self.device.type)
        self.vocabulary = len(self.tokenizer.vocabulary)

    def continue_all(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        """The tokens after each prompt."""
        budget = self.device.batch_tokens * ROWS_PER_BUDGET[self.device.type]
        rows = run_batched(self.device, self._sample, prompts, budget, most_padding=0.2, repeatable=True)
        return [list(itertools.takewhile(lambda token: token not in self.tokenizer.special, row)) for row in rows]

    def _sample(self, prompts: list[Prompt]) -> list[list[int]]:
        width, steps = max(len(prompt.ids) for prompt in prompts), max(len(prompt.uniforms) for prompt in prompts)
        ids = torch.tensor([[0] * (width - len(prompt.ids)) + prompt.ids for prompt in prompts])
        real = torch.arange(width) >= torch.tensor([[width - len(prompt.ids)] for prompt in prompts])
        padded = [np.pad(prompt.uniforms, (0, steps - len(prompt.uniforms))) for prompt in prompts]
        uniforms = torch.from_numpy(np.stack(padded)).to(self.device.type)

        def force_a_sample(so_far: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            allowed = logits.index_fill(1, self.banned, -torch.inf)[:, : self.vocabulary]
            chosen = draw(allowed, uniforms[:, so_far.shape[1] - width], self.sampling)
            return torch.zeros_like(logits).scatter_(1, chosen[:, None], 1.0)

        with self.device.computing_in(self.lm.dtype_for(width + steps, self.tolerance)):
            output = self.lm.model.generate(
                ids.to(self.device.type),
                attention_mask=real.long().to(self.device.type),
                max_new_tokens=steps,
                logits_processor=[force_a_sample],
            )
        rows = output[:, width:].tolist()
        return [row[: len(prompt.uniforms)] for prompt, row in zip(prompts, rows, strict=True)]
