"""Hashed words and word pairs: a feature that needs no model. Whole batches are hashed by array arithmetic, for speed.

Fitted ensembles depend on every detail here.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

NGRAM_MODEL = "(n-grams)"  # stands where other needs name a model
BITS = 18
BUCKETS = 1 << BITS
TEXTS_AT_ONCE = 128  # whose arrays then stay in the cache

_SPACE, _MARK, _LETTER = range(3)
_KINDS = np.array(
    [_SPACE if byte <= 32 else _LETTER if byte > 127 or chr(byte).isalnum() else _MARK for byte in range(256)], np.uint8
)
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)


def hash_ngrams(texts: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """The distinct buckets of each text, and its count of words and marks."""
    lots = [_hash(texts[start : start + TEXTS_AT_ONCE]) for start in range(0, max(len(texts), 1), TEXTS_AT_ONCE)]
    buckets, sizes, tokens = map(np.concatenate, zip(*lots, strict=True))
    return pa.ListArray.from_arrays(np.append(0, sizes.cumsum()).astype(np.int32), buckets), tokens


def _hash(texts: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]]:
    encoded = pc.ascii_lower(texts).cast(pa.large_binary()).to_pylist()
    joined = b" ".join([b"", *encoded, b" " * 8])
    kinds = _KINDS.take(np.frombuffer(joined, np.uint8))
    edges = (kinds[1:] != kinds[:-1]) | (kinds[1:] == _MARK)
    starts, ends = (np.flatnonzero(edges & (side != _SPACE)) + 1 for side in (kinds[1:], kinds[:-1]))
    tokens = np.diff(np.searchsorted(starts, np.cumsum([0, *(len(text) + 1 for text in encoded)])))
    owners = np.repeat(np.arange(len(texts), dtype=np.uint32) << BITS, tokens)

    eights = np.ndarray(len(joined) - 7, "<u8", joined, strides=(1,))  # the eight bytes from each offset on
    mask = _FIRST_BYTES[np.minimum(ends - starts, 8)]  # a word is known by its first and its last eight
    words = _mix(_mix(eights[starts] & mask) + (eights[np.maximum(ends - 8, starts)] & mask))
    keys = []
    for hashes in (words, _mix(_mix(words[:-1]) + words[1:])):
        first, last = owners[: len(hashes)], owners[len(owners) - len(hashes) :]
        keys.append((first | (hashes >> np.uint64(64 - BITS)).astype(np.uint32))[first == last])
    ordered = np.sort(np.concatenate(keys))
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]
    return (distinct % BUCKETS).astype(np.int32), np.bincount(distinct >> BITS, minlength=len(texts)), tokens


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    values = values * _ODD
    return (values ^ (values >> np.uint64(32))) * _ODD
