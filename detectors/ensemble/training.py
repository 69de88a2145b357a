"""Fits a stack so that its top never sees a prediction for a row, or a row's pair, that the head was trained on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from detectors.ensemble.fitted import Stack, top_features
from detectors.ensemble.heads import Curve, Head, Labelled, train_by_adamw, train_by_lbfgs
from detectors.ensemble.members import Matrix
from detectors.errors import InputError
from detectors.metrics import evaluate_scores

ENSEMBLE = "ensemble"
TENTHS = 10  # of the groups: one for the test, one for validation, and eight in four folds for training
FOLDS = 4


@dataclass(frozen=True)
class Recipe:
    train: Callable[[Labelled, list[Labelled], int], tuple[Head, Curve]]
    stacks_probabilities: bool


RECIPES = {"stack": Recipe(train_by_lbfgs, False), "alta": Recipe(train_by_adamw, True)}


@dataclass(frozen=True)
class Fit:
    stack: Stack
    curves: dict[str, Curve]  # training and validation loss, of each member and of the ensemble
    results: dict[str, dict[str, Any]]  # likewise, on the test rows
    rows: dict[str, int]


def deal(is_machine: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """The tenth that each row falls in. A group stays together, and the classes are spread evenly."""
    check_enough(is_machine, groups)
    tenths = np.empty(len(groups), int)
    splits = StratifiedGroupKFold(TENTHS, shuffle=True, random_state=seed).split(groups, is_machine, groups)
    for tenth, (_, rows) in enumerate(splits):
        tenths[rows] = tenth
    return tenths


def check_enough(is_machine: np.ndarray, groups: np.ndarray) -> None:
    human, machine = (len(np.unique(groups[rows])) for rows in (~is_machine, is_machine))
    if min(human, machine) < 2 * TENTHS:
        raise InputError(
            f"A fit needs {2 * TENTHS} usable texts of each class, in different pairs; "
            f"there are {human} human and {machine} machine."
        )


def fit_stack(
    matrices: Mapping[str, Matrix], is_machine: np.ndarray, groups: np.ndarray, recipe: Recipe, seed: int
) -> Fit:
    tenths = deal(is_machine, groups, seed)
    test, validation, training = (np.flatnonzero(rows) for rows in (tenths == 0, tenths == 1, tenths > 1))
    folds = tenths[training] % FOLDS

    heads, curves, unseen = {}, {}, np.empty((len(training), len(matrices)))
    for column, (name, matrix) in enumerate(matrices.items()):
        for fold in range(FOLDS):
            rest, held = training[folds != fold], training[folds == fold]
            head, _ = recipe.train((matrix[rest], is_machine[rest]), [], seed)
            unseen[folds == fold, column] = head.logits(matrix[held])
        watched = [(matrix[rows], is_machine[rows]) for rows in (training, validation)]
        heads[name], curves[name] = recipe.train(watched[0], watched, seed)

    logits = np.column_stack([head.logits(matrices[name]) for name, head in heads.items()])
    watched = [
        (top_features(inputs, recipe.stacks_probabilities), is_machine[rows])
        for inputs, rows in ((unseen, training), (logits[validation], validation))
    ]
    top, curves[ENSEMBLE] = recipe.train(watched[0], watched, seed)
    stack = Stack(heads, top, recipe.stacks_probabilities)

    tested = dict(zip(heads, logits[test].T, strict=True))
    tested[ENSEMBLE] = stack.logits([matrix[test] for matrix in matrices.values()])
    results = {
        name: {"accuracy": float(((scores > 0) == is_machine[test]).mean())} | evaluate_scores(scores, is_machine[test])
        for name, scores in tested.items()
    }
    return Fit(stack, curves, results, {"training": len(training), "validation": len(validation), "test": len(test)})
