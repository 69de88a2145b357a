"""Trains the top of a stack."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from detectors.ensemble.heads import Curve, Head, Labelled, balanced, train_by_lbfgs
from detectors.needs import Floats

EXPERTS, STARTS = 4, 6  # of a top; and the random starts from which it is trained
LEAST_TRUST = 0.001  # of an expert in a member, so that no top gives all texts one score
HUMAN_WEIGHT = 10  # in training, since a verdict turns on the few human texts that score highest
PENALTY, CONTEXT_PENALTY = 0.002, 0.005  # on squared weights: of the widest member, and of a context of unit spread


def train_experts(
    data: Labelled, watched: list[Labelled], seed: int, context: Sequence[int] = ()
) -> tuple[Head, Curve]:
    """A top on the members' log-odds: the summed odds of linear experts, none of which may count a member negatively.

    Members catch different kinds of machine text, and each takes the other kinds for human. In one weighted sum they
    would cancel; here any expert's evidence is enough. The columns of `context` say which kind a text would be, so an
    expert may count them either way.
    """
    logits, is_machine, weight = data
    assert isinstance(logits, np.ndarray)
    if logits.shape[1] == 1:
        return train_by_lbfgs(data, watched, seed)
    # All columns get the widest one's spread, or the penalty would fall hardest on a member with cautious log-odds.
    centre, spread, is_context = logits.mean(0), logits.std(0) + 1e-4, np.isin(np.arange(logits.shape[1]), context)
    scale = spread / np.where(is_context, 1, spread.max())
    inputs = np.column_stack([(logits - centre) / scale, np.ones(len(logits))])
    shares = (balanced(is_machine) if weight is None else weight) * np.where(is_machine, 1, HUMAN_WEIGHT)
    shares /= shares.sum()
    penalty = np.append(np.where(is_context, CONTEXT_PENALTY, PENALTY) + 1 / len(logits), 0)[:, None]

    def objective(flat: Floats) -> tuple[float, Floats]:
        parameters = flat.reshape(-1, EXPERTS)
        own = inputs @ parameters
        summed = logsumexp(own, axis=1)
        errors = (shares * (expit(summed) - is_machine))[:, None] * softmax(own, axis=1)
        loss = shares @ (np.logaddexp(0, summed) - is_machine * summed) + (penalty * parameters**2).sum() / 2
        return loss, (inputs.T @ errors + penalty * parameters).ravel()

    def head_of(flat: Floats) -> Head:
        weights = flat[:-EXPERTS].reshape(-1, EXPERTS) / scale[:, None]
        return Head(weights, flat[-EXPERTS:] - centre @ weights + np.log(HUMAN_WEIGHT))  # back to even odds

    def descend(start: Floats) -> tuple[float, list[Floats]]:
        path = [start]
        bounds = [(None if free else LEAST_TRUST, None) for free in np.repeat([*is_context, True], EXPERTS)]
        found = minimize(objective, start, jac=True, bounds=bounds, callback=lambda flat: path.append(flat))
        return found.fun, [*path, found.x]

    starts = np.random.default_rng(seed).uniform(LEAST_TRUST, 0.5, (STARTS, inputs.shape[1] * EXPERTS))
    _, path = min(map(descend, starts), key=lambda descent: descent[0])
    return head_of(path[-1]), [[head_of(flat).loss(*each) for each in watched] for flat in path]
