"""Draws tokens from given uniform numbers, so that a row's draw does not depend on the rest of its batch."""

import torch
from torch import Tensor

from detectors.sampling import Sampling


def draw(logits: Tensor, uniforms: Tensor, sampling: Sampling) -> Tensor:
    """One token for each row of (rows, vocabulary) logits, by inverting the cumulative distribution."""
    candidates = None
    if sampling.top_k:
        logits, candidates = logits.topk(min(sampling.top_k, logits.shape[1]))
    elif sampling.top_p < 1:
        logits, candidates = logits.sort(descending=True)
    probabilities = (logits.float() / sampling.temperature).softmax(-1)
    cumulative = probabilities.cumsum(-1)
    if sampling.top_p < 1:
        cumulative = probabilities.masked_fill(cumulative - probabilities >= sampling.top_p, 0).cumsum(-1)
    # A point in (0, total], so that a token without probability is never drawn.
    point = (1 - uniforms[:, None]).clamp(min=1e-7) * cumulative[:, -1:]
    chosen = torch.searchsorted(cumulative, point).clamp(max=logits.shape[1] - 1)
    return (chosen if candidates is None else candidates.gather(1, chosen))[:, 0]
