"""Trains the top of a stack."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from detectors.ensemble.heads import Curve, Head, Labelled, balanced, train_by_lbfgs
from detectors.needs import Floats

EXPERTS, STARTS = 3, 6  # of a top; and the random starts from which it is trained
LEAST_TRUST = 0.001  # of an expert in a member, so that no top gives all texts one score
HUMAN_WEIGHT = 10  # in training, since a verdict turns on the few human texts that score highest


def train_experts(data: Labelled, watched: list[Labelled], seed: int) -> tuple[Head, Curve]:
    """A top on the members' log-odds: the summed odds of linear experts, none of which may count a member negatively.

    Members catch different kinds of machine text, and each takes the other kinds for human. In one weighted sum they
    would cancel; here any expert's evidence is enough.
    """
    logits, is_machine, weight = data
    assert isinstance(logits, np.ndarray)
    if logits.shape[1] == 1:
        return train_by_lbfgs(data, watched, seed)
    inputs = np.column_stack([logits, np.ones(len(logits))])
    shares = (balanced(is_machine) if weight is None else weight) * np.where(is_machine, 1, HUMAN_WEIGHT)
    shares /= shares.sum()
    penalty = np.append(np.full(logits.shape[1], 0.002 + 1 / len(logits)), 0)[:, None]

    def objective(flat: Floats) -> tuple[float, Floats]:
        parameters = flat.reshape(-1, EXPERTS)
        own = inputs @ parameters
        summed = logsumexp(own, axis=1)
        errors = (shares * (expit(summed) - is_machine))[:, None] * softmax(own, axis=1)
        loss = shares @ (np.logaddexp(0, summed) - is_machine * summed) + (penalty * parameters**2).sum() / 2
        return loss, (inputs.T @ errors + penalty * parameters).ravel()

    def head_of(flat: Floats) -> Head:
        return Head(flat[:-EXPERTS].reshape(-1, EXPERTS), flat[-EXPERTS:] + np.log(HUMAN_WEIGHT))  # back to even odds

    def descend(start: Floats) -> tuple[float, list[Floats]]:
        path = [start]
        bounds = [(LEAST_TRUST, None)] * (len(start) - EXPERTS) + [(None, None)] * EXPERTS
        found = minimize(objective, start, jac=True, bounds=bounds, callback=lambda flat: path.append(flat))
        return found.fun, [*path, found.x]

    starts = np.random.default_rng(seed).uniform(LEAST_TRUST, 0.5, (STARTS, inputs.shape[1] * EXPERTS))
    _, path = min(map(descend, starts), key=lambda descent: descent[0])
    return head_of(path[-1]), [[head_of(flat).loss(*each) for each in watched] for flat in path]
