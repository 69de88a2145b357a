"""Linear heads, and the two ways to train one."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from detectors.ensemble.members import Matrix
from detectors.needs import Floats

Labelled = tuple[Matrix, np.ndarray]  # features, and whether each row is machine text


@dataclass(frozen=True)
class Head:
    weights: Floats
    bias: float

    def logits(self, features: Matrix) -> Floats:
        return features @ self.weights + self.bias

    def loss(self, features: Matrix, is_machine: np.ndarray) -> float:
        return float(np.logaddexp(0, np.where(is_machine, -1, 1) * self.logits(features)).mean())


# After each epoch or iteration: the loss on each of the watched sets.
Curve = list[list[float]]


def train_by_adamw(data: Labelled, watched: list[Labelled], seed: int) -> tuple[Head, Curve]:
    """The ALTA 2023 recipe: a 2-way softmax, learning rate 0.001, weight decay 0.01, batches of 128, 300 epochs.

    The softmax's two rows get opposite gradients, so from a zero start it is a logistic unit with twice one row.
    """
    rate, decay, batch, epochs, beta1, beta2 = 1e-3, 0.01, 128, 300, 0.9, 0.999
    (features, is_machine), random = data, np.random.default_rng(seed)
    row, mean, square = np.zeros((3, features.shape[1] + 1), np.float32)
    step, curve = 0, []
    for _ in range(epochs):
        order = random.permutation(len(is_machine))
        for start in range(0, len(order), batch):
            step, chosen = step + 1, order[start : start + batch]
            inputs = features[chosen]
            errors = (expit(2 * (inputs @ row[:-1] + row[-1])) - is_machine[chosen]) / len(chosen)
            gradient = np.append(inputs.T @ errors, errors.sum())
            mean += (1 - beta1) * (gradient - mean)
            square += (1 - beta2) * (gradient**2 - square)
            row -= rate * (decay * row + mean / (1 - beta1**step) / (np.sqrt(square / (1 - beta2**step)) + 1e-8))
        head = Head(2 * row[:-1].astype(np.float64), 2 * float(row[-1]))
        curve.append([head.loss(*each) for each in watched])
    return head, curve


def train_by_lbfgs(data: Labelled, watched: list[Labelled], seed: int) -> tuple[Head, Curve]:
    """Logistic regression with both classes weighted alike, on standardised features unless they are sparse."""
    features, is_machine = data
    centre, scale, penalty = np.zeros(features.shape[1]), np.ones(features.shape[1]), 0.05
    if isinstance(features, np.ndarray):
        # The prior gives the logit a standard deviation of about 3, however many features there are.
        centre, scale, penalty = features.mean(0), features.std(0) + 1e-6, features.shape[1] / 10
        features = (features.astype(np.float64) - centre) / scale
    weight = np.where(is_machine, 0.5 / is_machine.mean(), 0.5 / (~is_machine).mean())

    def objective(parameters: Floats) -> tuple[float, Floats]:
        weights = parameters[:-1]
        logits = features @ weights + parameters[-1]
        errors = weight * (expit(logits) - is_machine)
        loss = weight @ (np.logaddexp(0, logits) - is_machine * logits) + penalty / 2 * weights @ weights
        return loss, np.append(features.T @ errors + penalty * weights, errors.sum())

    def head_of(parameters: Floats) -> Head:
        weights = parameters[:-1] / scale
        return Head(weights, float(parameters[-1] - centre @ weights))

    curve: Curve = []
    found = minimize(
        objective,
        np.zeros(features.shape[1] + 1),
        jac=True,
        method="L-BFGS-B",
        callback=lambda parameters: curve.append([head_of(parameters).loss(*each) for each in watched]),
        options={"maxiter": 200, "ftol": 1e-6},
    )
    return head_of(found.x), curve
