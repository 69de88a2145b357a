"""Texts to time on: the user's Parquet files, or Python's documentation cut to typical lengths."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

MEDIAN_WORDS = {"short": 26, "paragraphs": 157, "pages": 406}


def texts_of(kind: str, path: Path | None, count: int) -> list[str]:
    random = np.random.default_rng(0)
    if path:
        texts = list(dict.fromkeys(filter(None, pq.read_table(path, columns=["text"])["text"].to_pylist())))
        return [texts[index] for index in random.permutation(len(texts))[:count]]
    from pydoc_data.topics import topics

    words = [word for _, topic in sorted(topics.items()) for word in topic.split() if word.rstrip(".,").isalpha()]
    lengths = (MEDIAN_WORDS[kind] * random.lognormal(0, 0.2 if kind == "paragraphs" else 0.6, count)).astype(int) + 2
    starts = random.integers(len(words) - lengths.max(), size=count)
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]


def mostly_web(pages: Path | None, machine: Path | None, count: int) -> list[str]:
    """Human pages and a tenth of machine texts, shuffled."""
    corpus = texts_of("pages", pages, count * 9 // 10) + texts_of("paragraphs", machine, count // 10)
    return [corpus[index] for index in np.random.default_rng(0).permutation(len(corpus))]


def of_all_lengths(corpus: list[str], one_in: int) -> list[str]:
    """A sample for an engine that is too slow for the corpus. A small random one may be far shorter or longer."""
    return sorted(corpus, key=len)[one_in // 2 :: one_in]
