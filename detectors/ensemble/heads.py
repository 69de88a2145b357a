"""Heads, which turn features into log-odds, and the ways to train one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from detectors.ensemble.members import Matrix
from detectors.ensemble.sequences import Sequences
from detectors.needs import Floats
from detectors.settings import EngineSettings

# Features, whether each row is machine text, and the rows' weights; without them both classes weigh alike.
Labelled = tuple[Matrix, np.ndarray, Floats | None]
_ON_THE_CPU = EngineSettings(device="cpu")


@dataclass(frozen=True)
class Head:
    weights: Floats  # or a column for each of several experts, whose odds add up
    bias: float | Floats
    # Layers of rectified units before the weights; the last row of each is its bias. Of sequences, all but the last
    # layer read single tokens, and the last reads their means, each beside its log.
    hidden: tuple[np.ndarray, ...] = ()

    @property
    def width(self) -> int:
        return len(self.hidden[0]) - 1 if self.hidden else len(self.weights)

    def logits(self, features: Matrix, engine: EngineSettings = _ON_THE_CPU) -> Floats:
        if isinstance(features, Sequences):
            from detectors.engine.token_layers import token_means

            features = token_means(features, self.hidden[:-1], engine)
        if self.hidden:
            features = np.maximum(features.astype(np.float64) @ self.hidden[-1][:-1] + self.hidden[-1][-1], 0)
        logits = features @ self.weights + self.bias
        return logits if self.weights.ndim == 1 else logsumexp(logits, axis=1)

    def loss(self, features: Matrix, is_machine: np.ndarray, weight: Floats | None) -> float:
        return float(np.average(np.logaddexp(0, np.where(is_machine, -1, 1) * self.logits(features)), weights=weight))


# After each epoch or iteration: the loss on each of the watched sets.
Curve = list[list[float]]


def balanced(*keys: np.ndarray) -> Floats:
    """Weights under which every combination of the keys counts alike."""
    _, cells, sizes = np.unique(np.column_stack(keys), axis=0, return_inverse=True, return_counts=True)
    return len(cells) / len(sizes) / sizes[cells]


def line_through(scores: Floats, is_machine: np.ndarray, weight: Floats | None = None) -> tuple[float, float]:
    """The slope and the intercept that turn one score into log-odds."""
    head, _ = train_by_lbfgs((scores[:, None], is_machine, weight), [], 0)
    return float(head.weights[0]), float(head.bias)


def train_by_adamw(data: Labelled, watched: list[Labelled], seed: int) -> tuple[Head, Curve]:
    """The ALTA 2023 recipe: a 2-way softmax, learning rate 0.001, weight decay 0.01, batches of 128, 300 epochs.

    The softmax's two rows get opposite gradients, so from a zero start it is a logistic unit with twice one row.
    """
    rate, decay, batch, epochs, beta1, beta2 = 1e-3, 0.01, 128, 300, 0.9, 0.999
    (features, is_machine, _), random = data, np.random.default_rng(seed)
    assert not isinstance(features, Sequences)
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
    """Logistic regression on standardised features unless they are sparse."""
    features: Any = data[0]
    is_machine, weight = data[1:]
    centre, scale, penalty = np.zeros(features.shape[1]), np.ones(features.shape[1]), 0.1
    if isinstance(features, np.ndarray):
        # The prior gives the logit a standard deviation of about 3, however many features there are.
        centre, scale, penalty = features.mean(0), features.std(0) + 1e-6, features.shape[1] / 10
        features = (features.astype(np.float64) - centre) / scale
    weight = balanced(is_machine) if weight is None else weight / weight.mean()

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


def train_by_shape(data: Labelled, watched: list[Labelled], seed: int) -> tuple[Head, Curve]:
    """Small networks on a vector or a sequence, and logistic regression on n-grams or on a single score.

    Machine text is of several kinds: a chat model's is likelier than a person's, and one sampled hot is less so. No
    plane divides them all from human text.
    """
    features, is_machine, weight = data
    if features.shape[1] == 1 or not isinstance(features, np.ndarray | Sequences):
        return train_by_lbfgs(data, watched, seed)
    from detectors.engine.networks import train_bag

    networks = train_bag(features, is_machine, balanced(is_machine) if weight is None else weight, seed)
    heads = [Head(*network) for network in networks]
    return heads[-1], [[head.loss(*each) for each in watched] for head in heads]
