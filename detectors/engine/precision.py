"""`--precision auto`: a model's bfloat16 error is measured on a sample, which tells the texts it is fit for."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from detectors.needs import Floats, Ids

SIGMAS = 4.0  # standard deviations of the rounding error that must fit in the tolerance

PROBE_TOKENS = 24
PROBE = (
    "The harbour master said on Monday that two of the five cranes would stay idle until spare parts arrive by sea.",
    "honestly i gave up on the tomatoes this year, the slugs got there first and my neighbour's cat dug up the rest",
    "We measured the resistance of 40 copper samples between 4 K and 300 K, and found no sign of the predicted dip.",
    '"Nobody has opened that door since your grandfather died," she whispered, holding out a small, blackened key.',
    "To reset the device, hold both buttons for ten seconds. When the light turns amber, release them and wait.",
    "In 1847 the town had three mills, a tannery and a school; by the turn of the century only the school remained.",
    "Free delivery on orders over $35. Sizes run small, so order one up! Returns are accepted within thirty days.",
    "A good plan leaves room for surprises, because the most important decisions are often made with little time.",
)


def tokens_to_keep_tolerance(errors: Tensor, tolerance: float) -> float:
    """The shortest text whose mean log-prob keeps the tolerance, given errors by (text, position).

    Rounding errors average out. The first position, which has huge activations, errs most, and the mean over n tokens
    has the standard deviation sqrt(first + n * later) / n, with these two variances.
    """
    first, later = errors[:, 0].square().mean().item(), errors[:, 1:].square().mean().item()
    if not errors[:, 1:].mean().abs() < tolerance or not math.isfinite(first):  # a bias does not average out
        return math.inf
    allowed = (tolerance / SIGMAS) ** 2
    return (later + math.sqrt(later**2 + 4 * allowed * first)) / (2 * allowed)


def independent_tokens(texts: Sequence[Ids]) -> Floats:
    """How many independent errors each text's mean averages over. A pair of tokens that recurs repeats its error."""
    ids = np.concatenate([np.zeros(0, np.int64), *texts])
    owners, base = np.repeat(np.arange(len(texts)), list(map(len, texts)) or 0), ids.max(initial=0) + 1
    keys = (owners[1:] * base + ids[1:]) * base + ids[:-1]
    pairs, counts = np.unique(keys[owners[1:] == owners[:-1]], return_counts=True)
    total, squares = (np.bincount(pairs // base**2, each, len(texts)) for each in (counts, counts**2))
    return total**2 / np.maximum(squares, 1)
