"""Features from token statistics. Most are shares of the tokens or are clipped, so a few typos cannot move them far."""

import numpy as np
from numpy.typing import NDArray

from detectors.needs import Floats, Need, Statistic

LEAST_TOKENS = 3
_RANKS = np.log([1.5, 2.5, 5.5, 10.5, 20.5, 50.5, 100.5, 300.5, 1000.5, 5000.5])
_DEVIATIONS = np.array([-4, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1])
_GAINS = np.array([-2, -1, -0.5, -0.2, 0, 0.2, 0.5, 1])
_ENTROPIES = np.array([0.3, 1, 2.5, 4, 5.5])
_LEAST_LOG_PROB = -9.0


def needs(scorer: str, reference: str | None) -> tuple[Need, ...]:
    """In the order that the functions here take them."""
    own = (Statistic.LOG_PROB, Statistic.LOG_RANK, Statistic.ENTROPY, Statistic.VARIANCE)
    wanted = [Need(statistic, reference or scorer, by_token=True) for statistic in own]
    if reference:
        wanted += [Need(statistic, scorer, by_token=True) for statistic in (Statistic.LOG_PROB, Statistic.ENTROPY)]
        wanted.append(Need(Statistic.EXPECTED, scorer, reference, by_token=True))
    return tuple(wanted)


def coldness(*by_token: Floats) -> Floats:
    """By how many deviations each token is likelier than the model expects: above 0 in text that was sampled cold."""
    log_prob, _, entropy, variance, *_ = by_token
    return ((log_prob + entropy) / np.sqrt(variance + 0.1)).clip(-6, 2)


def preference(*by_token: Floats) -> Floats:
    """How much likelier the scorer finds each token than the reference does."""
    log_prob, _, _, _, own_log_prob, *_ = by_token
    return (own_log_prob - log_prob).clip(-4, 4)


def summarise(*by_token: Floats) -> NDArray[np.float32]:
    """The features of the `tokens` member."""
    log_prob, log_rank, entropy, variance, *of_scorer = by_token
    surplus, floored = log_prob + entropy, np.maximum(log_prob, _LEAST_LOG_PROB)
    bands, half = entropy[:, None] < _ENTROPIES, len(log_prob) // 2
    features = [
        *map(np.mean, (log_prob, log_rank, entropy, np.sqrt(variance), floored)),
        surplus.mean() / np.sqrt(variance.mean() + 0.1),
        floored.mean() / (entropy.mean() + 0.1),
        floored.std(),
        np.abs(np.diff(floored)).mean(),
        entropy[half:].mean() - entropy[:half].mean(),
        *_shares_below(log_rank, _RANKS),
        *_shares_below(coldness(*by_token), _DEVIATIONS),
        *bands.mean(0),
        *(bands * surplus.clip(-5)[:, None]).mean(0),
    ]
    if of_scorer:
        own_log_prob, own_entropy, expected = of_scorer
        gain, cross_entropy = own_log_prob - log_prob, 0.1 - expected.mean()
        features += [
            *map(np.mean, (own_log_prob, own_entropy, expected, gain.clip(-1, 1), np.abs(gain))),
            own_log_prob.mean() / cross_entropy,
            np.maximum(own_log_prob, _LEAST_LOG_PROB).mean() / cross_entropy,
            (gain - expected - entropy).clip(-1.5, 1.5).mean(),
            *_shares_below(gain, _GAINS),
        ]
    return np.array(features, np.float32)


def _shares_below(values: Floats, edges: Floats) -> Floats:
    return (values[:, None] < edges).mean(0)
