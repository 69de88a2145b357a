"""Tokenising that treats every character as text: `</s>` in a document is never a control token."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from detectors.engine.loading import load_tokenizer
from detectors.errors import InputError
from detectors.hub import Checkpoint
from detectors.needs import token_kind

TEXTS_WITH_OFFSETS = 32  # at once: enough for several cores, while an offset takes far more memory than its text


class Tokenizer:
    """Safe to share between threads."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        stock = load_tokenizer(checkpoint)
        self.name = checkpoint.name
        self.backend = stock.backend_tokenizer
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = True
        self.unknown: int | None = stock.unk_token_id
        self.padding: int = stock.pad_token_id or 0
        added = self.backend.get_added_tokens_decoder()
        self.special = {*stock.all_special_ids, *(index for index, token in added.items() if token.special)}
        # What the tokenizer puts around a text, such as a start token.
        framed = self.backend.encode("a")
        inside = [position for position, sequence in enumerate(framed.sequence_ids) if sequence is not None]
        self.prefix: list[int] = framed.ids[: inside[0]]
        self.suffix: list[int] = framed.ids[inside[-1] + 1 :]

    @staticmethod
    @lru_cache(maxsize=8)
    def of(checkpoint: Checkpoint) -> "Tokenizer":
        """One for all the stages of a process, which must not change it."""
        return Tokenizer(checkpoint)

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return self.backend.get_vocab()

    @cached_property
    def kinds(self) -> np.ndarray:
        """By id."""
        kinds = np.zeros(max(self.vocabulary.values()) + 1, np.uint8)
        kinds[list(self.vocabulary.values())] = list(map(token_kind, self.vocabulary))
        return kinds

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]
        if self.unknown is None:
            return encoded
        # SentencePiece vocabularies list control tokens as ordinary pieces, which text can then match.
        return [
            ids if self.special.isdisjoint(ids) else [self.unknown if id in self.special else id for id in ids]
            for ids in encoded
        ]

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return self.backend.decode_batch(rows, skip_special_tokens=True)

    def token_starts(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """Of each text in turn, the character at which each token begins."""
        for first in range(0, len(texts), TEXTS_WITH_OFFSETS):
            for each in self.backend.encode_batch(texts[first : first + TEXTS_WITH_OFFSETS], add_special_tokens=False):
                yield [start for start, _ in each.offsets]

    def starts_after_first(self, texts: Sequence[str]) -> list[list[int]]:
        """`token_starts` of the tokens that a causal model predicts."""
        return [([0] * len(self.prefix) + starts)[1:] for starts in self.token_starts(texts)]

    def unknown_share(self, text: str) -> float:
        """The share of the characters, spaces aside, that the vocabulary cannot spell."""
        encoding = self.backend.encode(text, add_special_tokens=False)
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        unknown = sum(len(text[start:stop].strip()) for id, (start, stop) in spans if id == self.unknown)
        return unknown / max(sum(map(len, text.split())), 1)

    def whole_words(self) -> list[str]:
        """The alphabetic tokens that start a word."""
        pieces = sorted(id for piece, id in self.vocabulary.items() if piece[:1] in "Ġ▁" and piece[1:].isalpha())
        return [word.strip() for word in self.decode([[id] for id in pieces]) if word.strip().isalpha()]


def chat_frame(checkpoint: Checkpoint) -> tuple[list[int], list[int]]:
    """The ids that the model's chat template puts before and after a user's message, up to the answer."""
    stock, message = load_tokenizer(checkpoint), "\ue000"
    if not stock.chat_template:
        raise InputError(f"--chat needs a model that was tuned to converse; {checkpoint.name} has no chat template.")
    turn = stock.apply_chat_template([{"role": "user", "content": message}], tokenize=False, add_generation_prompt=True)
    before, _, after = turn.partition(message)
    return stock.encode(before, add_special_tokens=False), stock.encode(after, add_special_tokens=False)


def shared_tokenizer(checkpoints: Sequence[Checkpoint]) -> Tokenizer:
    """The tokenizer of models that read the same ids. One vocabulary may extend another, as GPT-J's does GPT-Neo's."""
    tokenizers = [Tokenizer.of(checkpoint) for checkpoint in checkpoints]
    if len(tokenizers) == 1:
        return tokenizers[0]
    smallest = min(tokenizers, key=lambda tokenizer: len(tokenizer.vocabulary))
    for other in tokenizers:
        control = smallest.special | other.special  # instruction tuning renames these, and text never produces them
        if any(other.vocabulary.get(piece) != id for piece, id in smallest.vocabulary.items() if id not in control):
            raise InputError(f"{smallest.name} and {other.name} cannot be a pair: their vocabularies differ.")
    return smallest
