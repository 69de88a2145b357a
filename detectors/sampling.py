"""How tokens are sampled, and where the randomness comes from."""

import hashlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_k: int = 0  # 0 keeps every token
    top_p: float = 1.0


def randomness(seed: int, text: str, index: int) -> np.random.Generator:
    """The generator for one rewrite or continuation of a text: the same in any process, batch or order."""
    digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
    return np.random.default_rng([seed, int.from_bytes(digest), index])
