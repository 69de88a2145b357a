"""Fills the gaps of texts with T5. Sentinels are forced in order, so every attempt ends and none is retried."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from detectors.engine.attention import use_block_attention
from detectors.engine.batching import by_length, pad, run_batched
from detectors.engine.device import Device
from detectors.engine.fusing import fuse_norms
from detectors.engine.linear import swap_linears
from detectors.engine.loading import load_weights
from detectors.engine.sampling import draw
from detectors.engine.t5_decoder import Rows, T5Decoder
from detectors.engine.tokens import Tokenizer
from detectors.errors import InputError
from detectors.hub import Model
from detectors.rewriting import Cloze
from detectors.sampling import Sampling
from detectors.settings import EngineSettings

MOST_GAPS = 20  # T5 loses track of more
MOST_TOKENS = 512  # its training length
GAP_CONTEXT = 120  # tokens shown on each side of a gap
# A passage is padded by its own length alone, so its arithmetic, and so its fills, are the same in any batch.
LENGTH_STEP = 16
# A decoding step takes one token a row, so it needs this many times the rows of an encoder batch to be efficient.
DECODE_BUDGET = 24
GPU_CACHE_SHARE = 0.15  # of its memory, for one batch; an actor decodes two at once, beside the scorer's actor


def sentinel_ids(tokenizer: Tokenizer) -> list[int]:
    vocabulary, ids = tokenizer.vocabulary, []
    for index in itertools.count():
        # mT5 was trained on the pieces with a leading space.
        id = vocabulary.get(f"▁<extra_id_{index}>", vocabulary.get(f"<extra_id_{index}>"))
        if id is None:
            break
        ids.append(id)
    if len(ids) < MOST_GAPS:
        raise InputError(f"The model {tokenizer.name} cannot fill masks: its tokenizer lacks <extra_id_N> tokens.")
    return ids


@dataclass(frozen=True)
class Passage:
    """As much of a cloze as T5 can handle at once."""

    ids: list[int]
    gaps: int
    uniforms: np.ndarray  # one for each step that it may take

    def __len__(self) -> int:
        return math.ceil(len(self.ids) / LENGTH_STEP) * LENGTH_STEP


@dataclass
class Progress(Rows):
    passage: Tensor
    token: Tensor
    gap: Tensor  # being filled
    written: Tensor  # tokens in that gap
    gaps: Tensor
    steps: Tensor  # allowed
    uniforms: Tensor


class T5Filler:
    def __init__(self, spec: Model, sampling: Sampling, span_length: int, settings: EngineSettings) -> None:
        device = Device.choose(settings)
        # Rounding moves a sample far less than sampling does. On a GPU one thread's launches are the limit already.
        self.device = replace(device, dtypes=device.dtypes[:1], lanes=1 if device.type == "cuda" else device.lanes)
        self.sampling = sampling
        self.longest_fill, self.steps_a_gap = 4 * span_length + 4, 2 * span_length + 2
        self.tokenizer = Tokenizer(spec.checkpoint)  # its own, since it changes what is special
        self.sentinels = sentinel_ids(self.tokenizer)
        self.tokenizer.special.update(self.sentinels)
        self.model = load_weights(spec.checkpoint, "filler")
        self.decoder = T5Decoder(self.model, self.device)
        config = self.model.config
        self.start_token = getattr(config, "decoder_start_token_id", None) or 0
        self.end_token = config.eos_token_id

        enders = [*self.sentinels, self.end_token]
        unwritable = [*self.tokenizer.special, *range(len(self.tokenizer.vocabulary), config.vocab_size)]
        self.enders, self.banned, self.sentinel_tokens = (
            torch.tensor(ids, dtype=torch.long, device=device.type)
            for ids in (
                enders,
                sorted(id for id in {*unwritable} - {*enders} if id < config.vocab_size),
                self.sentinels,
            )
        )
        swap_linears(self.model, self.device)
        if device.type == "cuda":
            fuse_norms(self.model)
        use_block_attention(self.model.encoder, self.device)

    def can_read(self, text: str) -> bool:
        return self.tokenizer.unknown_share(text) <= 0.5

    def fill(self, clozes: Sequence[Cloze]) -> list[list[str]]:
        """The words for each gap of each cloze."""
        pieces = iter(self.tokenizer.encode([piece.strip() for cloze in clozes for piece in cloze.pieces]))
        passages = [
            passage
            for cloze in clozes
            for passage in self._passages([_near_gaps(next(pieces)) for _ in cloze.pieces], cloze.random)
        ]
        budget = self.device.batch_tokens * DECODE_BUDGET
        if self.device.type == "cuda" and passages:
            steps, tokens = max(len(each.uniforms) for each in passages), np.mean([*map(len, passages)])
            room = GPU_CACHE_SHARE * torch.cuda.get_device_properties().total_memory
            budget = min(budget, int(room / self.decoder.cache_bytes(steps) * tokens))
        filled = run_batched(self.device, self._decode, passages, budget, most_padding=0.5, repeatable=True)
        fills = iter(self.tokenizer.decode([fill for passage in filled for fill in passage]))
        return [[next(fills).strip() for _ in cloze.pieces[1:]] for cloze in clozes]

    def _passages(self, pieces: list[list[int]], random: np.random.Generator) -> Iterator[Passage]:
        gaps = len(pieces) - 1
        parts = min(gaps, max(math.ceil(gaps / MOST_GAPS), math.ceil((sum(map(len, pieces)) + gaps) / MOST_TOKENS)))
        for first, last in itertools.pairwise(gaps * part // parts for part in range(parts + 1)):
            ids = list(pieces[first])
            for sentinel, piece in zip(self.sentinels, pieces[first + 1 : last + 1], strict=False):
                ids += [sentinel, *piece]
            steps = (last - first) * self.steps_a_gap + self.longest_fill
            yield Passage([*ids, self.end_token], last - first, random.random(steps, dtype=np.float32))

    def _encode(self, passages: list[Passage]) -> tuple[Tensor, Tensor]:
        widths = [len(passage) for passage in passages]
        ids, real = pad([passage.ids for passage in passages], self.device, max(widths))
        encoded = ids.new_zeros((*ids.shape, self.model.config.d_model), dtype=self.device.dtypes[0])
        for rows in by_length(widths, self.device.batch_tokens, most_padding=0):
            part = (rows, slice(widths[rows[0]]))
            encoded[part] = self.model.encoder(ids[part], real[part]).last_hidden_state.to(encoded.dtype)
        return encoded, real

    def _decode(self, passages: list[Passage]) -> list[list[list[int]]]:
        """The tokens of each gap of each passage."""
        count, steps = len(passages), max(len(passage.uniforms) for passage in passages)
        zeros = torch.zeros(count, dtype=torch.long, device=self.device.type)
        uniforms = np.stack([np.pad(passage.uniforms, (0, steps - len(passage.uniforms))) for passage in passages])
        live = Progress(
            passage=torch.arange(count, device=zeros.device),
            token=zeros + self.sentinels[0],
            gap=zeros.clone(),
            written=zeros.clone(),
            gaps=zeros.new_tensor([passage.gaps for passage in passages]),
            steps=zeros.new_tensor([len(passage.uniforms) for passage in passages]),
            uniforms=torch.from_numpy(uniforms).to(zeros.device),
        )
        output = zeros.new_full((count, steps), -1)  # -1 ends a gap

        with self.device.computing_in(self.device.dtypes[0]):
            cache = self.decoder.start(*self._encode(passages), steps)
            biases = self.decoder.position_biases(steps)
            self.decoder.step(zeros + self.start_token, 0, cache, biases)
            for position in range(1, steps):
                ends = self._advance(live, self.decoder.step(live.token, position, cache, biases), position)
                output[live.passage, position - 1] = live.token.masked_fill(ends, -1)
                unfinished = live.gap < live.gaps
                remaining = int(unfinished.sum())
                if not remaining:
                    break
                if remaining < len(unfinished):
                    holes, movers = (~unfinished[:remaining]).nonzero()[:, 0], unfinished[remaining:].nonzero()[:, 0]
                    for rows in (live, cache):
                        rows.keep(remaining, holes, movers + remaining)

        return [
            [list(fill) for ended, fill in itertools.groupby(row, lambda id: id < 0) if not ended]
            for row in output.tolist()
        ]

    def _advance(self, live: Progress, logits: Tensor, position: int) -> Tensor:
        """Pick each row's next token, and say which rows end a gap. No gap is left empty."""
        logits[:, self.banned] = -torch.inf
        logits[:, self.enders] = logits[:, self.enders].masked_fill((live.written == 0)[:, None], -torch.inf)
        token = draw(logits, live.uniforms[:, position], self.sampling)
        # Each later gap needs two steps: a token, and its end.
        out_of_steps = live.steps - 1 - position <= 2 * (live.gaps - live.gap - 1)
        ends = torch.isin(token, self.enders) | (live.written >= self.longest_fill) | out_of_steps
        live.gap = live.gap + ends
        live.written = (live.written + 1).masked_fill(ends, 0)
        live.token = torch.where(ends, self.sentinel_tokens[live.gap.clamp(max=MOST_GAPS - 1)], token)
        return ends


def _near_gaps(piece: list[int]) -> list[int]:
    return piece if len(piece) <= 2 * GAP_CONTEXT else piece[:GAP_CONTEXT] + piece[-GAP_CONTEXT:]
