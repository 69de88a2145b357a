"""Fits a stack so that its top never sees a prediction for a row, or a row's pair, that the head was trained on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from detectors.ensemble.fitted import Stack, Tier, top_features
from detectors.ensemble.heads import Curve, Head, Labelled, balanced, train_by_adamw, train_by_lbfgs, train_by_shape
from detectors.ensemble.members import Matrix, Member
from detectors.errors import InputError
from detectors.metrics import evaluate_scores
from detectors.needs import Floats, Statistic
from detectors.settings import ENSEMBLE

TENTHS = 10  # of the groups: one for the test, one for validation, and eight in four folds for training
FOLDS = 4

TIERS = ("screen", "probe", "scorer", "rewrites")
DEAR_TIERS = TIERS[2:]
# A gate may cost this share of the passages that the last tier would flag at this false-positive rate.
GATE_LOSS, GATE_FPR = 0.015, 0.01
GATE_SLOPE = 0.75  # of what a passage in a long document must score more; a cheap tier sees only part of that


Trainer = Callable[[Labelled, list[Labelled], int], tuple[Head, Curve]]


@dataclass(frozen=True)
class Recipe:
    train: Trainer
    train_top: Trainer
    stacks_probabilities: bool


RECIPES = {"stack": Recipe(train_by_shape, train_by_lbfgs, False), "alta": Recipe(train_by_adamw, train_by_adamw, True)}


@dataclass(frozen=True)
class Fit:
    stack: Stack
    curves: dict[str, Curve]  # training and validation loss, of each member and of the ensemble
    results: dict[str, dict[str, Any]]  # likewise, on the test rows
    rows: dict[str, int]


@dataclass(frozen=True)
class Examples:
    is_machine: np.ndarray
    groups: np.ndarray  # rows of one pair share a number
    sources: np.ndarray  # likewise of one data set


def tiers_of(members: Sequence[Member]) -> dict[str, tuple[str, ...]]:
    """The members by cost. Beside a full pass of the scorer, all its layers but the shallowest come free with that."""

    def cost(member: Member) -> str:
        statistics = {need.statistic for need in member.needs()}
        if any(need.of_rewrites for need in member.needs()):
            return "rewrites"
        shallow = statistics <= {Statistic.HIDDEN, Statistic.SUMMARY, Statistic.MACHINE_PROBABILITY}
        return "screen" if Statistic.NGRAMS in statistics else "probe" if shallow else "scorer"

    costs = {member.name: cost(member) for member in members}
    if "scorer" in costs.values():
        layers = sorted((need.layer, member.name) for member in members for need in member.needs() if need.layer)
        costs |= {name: "scorer" for _, name in layers[1:]}
    return {tier: names for tier in TIERS if (names := tuple(name for name in costs if costs[name] == tier))}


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
    tiers: Mapping[str, Sequence[str]], matrices: Mapping[str, Matrix], examples: Examples, recipe: Recipe, seed: int
) -> Fit:
    """A dear member's matrix may hold the first examples only; so may then those of later tiers."""
    is_machine, tenths = examples.is_machine, deal(examples.is_machine, examples.groups, seed)
    test, validation, training = (np.flatnonzero(rows) for rows in (tenths == 0, tenths == 1, tenths > 1))
    folds = tenths % FOLDS

    def labelled(matrix: Matrix, rows: np.ndarray) -> Labelled:
        rows = rows[rows < matrix.shape[0]]
        return matrix[rows], is_machine[rows], balanced(is_machine[rows], examples.sources[rows])

    heads, tops, curves, scores = {}, [], {}, []
    logits: dict[str, Floats] = {}  # on the training rows, from heads that did not see them
    for names in tiers.values():
        for name in names:
            matrix = matrices[name]
            watched = [labelled(matrix, rows) for rows in (training, validation)]
            heads[name], curves[name] = recipe.train(watched[0], watched, seed)
            logits[name] = heads[name].logits(matrix)
            for fold in range(FOLDS):
                head, _ = recipe.train(labelled(matrix, training[folds[training] != fold]), [], seed)
                held = training[(folds[training] == fold) & (training < matrix.shape[0])]
                logits[name][held] = head.logits(matrix[held])
        measured = min(map(len, logits.values()))
        inputs = top_features(
            np.column_stack([each[:measured] for each in logits.values()]), recipe.stacks_probabilities
        )
        watched = [labelled(inputs, rows) for rows in (training, validation)]
        top, curve = recipe.train_top(watched[0], watched, seed)
        tops.append(top)
        scores.append(top.logits(inputs))
    curves[ENSEMBLE], logits[ENSEMBLE] = curve, scores[-1]

    test, common = test[test < measured], training[training < measured]
    gates = _gates([each[common] for each in scores], is_machine[common])
    staged = tuple(
        Tier(name, tuple(members), *gate) for (name, members), gate in zip(tiers.items(), gates, strict=True)
    )
    results = {
        name: {"accuracy": float(((each[test] > 0) == is_machine[test]).mean())}
        | evaluate_scores(each[test], is_machine[test])
        for name, each in logits.items()
    }
    rows = {"training": len(training), "validation": len(validation), "test": len(test)}
    return Fit(Stack(staged, heads, tuple(tops), recipe.stacks_probabilities), curves, results, rows)


def _gates(scores: Sequence[Floats], is_machine: np.ndarray) -> list[tuple[tuple[float, float], float, float]]:
    """Each tier's band and slope, and the share of the human passages that reach the tier."""
    caught = is_machine & (scores[-1] >= np.quantile(scores[-1][~is_machine], 1 - GATE_FPR))
    caught = caught if caught.any() else is_machine
    gates, still_open = [], np.ones(len(is_machine), bool)
    for own in scores:
        low = min(np.quantile(own[caught], GATE_LOSS), 0)
        high = max(each[~is_machine].max() for each in (own, scores[-1]))
        slope = GATE_SLOPE * own[~is_machine].std() / max(scores[-1][~is_machine].std(), 1e-9)
        gates.append(((float(low), max(float(high), 0)), float(slope), float(still_open[~is_machine].mean())))
        still_open &= (low < own) & (own < high)
    return gates
