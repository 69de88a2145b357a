"""Fits a stack whose top sees no prediction that a head could have memorised, from the row or from its pair."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from detectors.ensemble.experts import train_experts
from detectors.ensemble.fitted import Stack, Tier, sureness, top_features
from detectors.ensemble.gates import set_gates
from detectors.ensemble.heads import Curve, Head, Labelled, balanced, line_through, train_by_adamw, train_by_shape
from detectors.ensemble.members import Matrix, Member
from detectors.errors import InputError
from detectors.metrics import evaluate_scores
from detectors.needs import Floats, Statistic
from detectors.settings import ENSEMBLE

TENTHS = 10  # of the groups: one for the test, one for validation, and eight for training
LEAST_PAIRS = 2 * TENTHS  # of a class
FOLDS = 4
SOURCE_FOLDS = range(3, 6)  # so many, where whole sources can be left out
LEAST_IN_A_FOLD = 100
CURVE_ROWS = 2000  # of the training rows, on which a member's loss is watched

TIERS = ("screen", "probe", "scorer", "classifier", "rewrites")


Trainer = Callable[[Labelled, list[Labelled], int], tuple[Head, Curve]]
TopTrainer = Callable[[Sequence[int]], Trainer]  # given the columns that are context


@dataclass(frozen=True)
class Recipe:
    train: Trainer
    top_trainer: TopTrainer
    stacks_probabilities: bool
    only_linear: bool


RECIPES = {
    "stack": Recipe(
        train_by_shape,
        lambda context: partial(train_experts, context=context),
        stacks_probabilities=False,
        only_linear=False,
    ),
    "alta": Recipe(train_by_adamw, lambda context: train_by_adamw, stacks_probabilities=True, only_linear=True),
}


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
    of_style: Mapping[str, np.ndarray] = field(default_factory=dict)  # by member: the only machine rows that it learns
    lengths: np.ndarray | None = None  # in characters, if the rows are passages


def tiers_of(members: Sequence[Member]) -> dict[str, tuple[str, ...]]:
    """The members by cost. Beside a full pass of the scorer, all its layers but the shallowest come free with that,
    and a classifier is a second opinion on what the scorer leaves open.
    """

    def cost(member: Member) -> str:
        statistics = {need.statistic for need in member.needs()}
        if any(need.of_rewrites for need in member.needs()):
            return "rewrites"
        shallow = statistics <= {Statistic.HIDDEN, Statistic.SUMMARY, Statistic.MACHINE_PROBABILITY}
        return "screen" if Statistic.NGRAMS in statistics else "probe" if shallow else "scorer"

    costs = {member.name: cost(member) for member in members}
    if "scorer" in costs.values():
        needs = [(member.name, need) for member in members for need in member.needs()]
        shallowest = min((need.layer for _, need in needs if need.layer), default=0)
        costs |= {name: "scorer" for name, need in needs if need.layer > shallowest}
        costs |= {name: "classifier" for name, need in needs if need.statistic == Statistic.MACHINE_PROBABILITY}
    return {tier: names for tier in TIERS if (names := tuple(name for name in costs if costs[name] == tier))}


def deal(is_machine: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """The tenth that each row falls in. A group stays together, and the classes are spread evenly."""
    check_enough(is_machine, groups)
    tenths = np.empty(len(groups), int)
    splits = StratifiedGroupKFold(TENTHS, shuffle=True, random_state=seed).split(groups, is_machine, groups)
    for tenth, (_, rows) in enumerate(splits):
        tenths[rows] = tenth
    return tenths


def source_folds(examples: Examples, measured: int) -> np.ndarray | None:
    """Folds of whole sources, if several have enough of both classes in the rows that every member has measured.

    They make a top trust a member as far as it carries over to a new source. Probes and n-grams know their own sources
    best, and folds by group would favour them.
    """
    by_source = examples.sources % SOURCE_FOLDS[-1]
    counts = np.zeros((by_source.max() + 1, 2))
    np.add.at(counts, (by_source[:measured], examples.is_machine[:measured].astype(int)), 1)
    spread = all(len(np.unique(by_source[:measured][rows[:measured]])) > 1 for rows in examples.of_style.values())
    return by_source if spread and len(counts) in SOURCE_FOLDS and counts.min() >= LEAST_IN_A_FOLD else None


def check_enough(is_machine: np.ndarray, groups: np.ndarray) -> None:
    human, machine = (len(np.unique(groups[rows])) for rows in (~is_machine, is_machine))
    if min(human, machine) < LEAST_PAIRS:
        raise InputError(
            f"A fit needs {LEAST_PAIRS} usable texts of each class, in different pairs; "
            f"there are {human} human and {machine} machine."
        )


def fit_stack(
    tiers: Mapping[str, Sequence[str]],
    matrices: Mapping[str, Matrix],
    examples: Examples,
    recipe: Recipe,
    seed: int,
    context: Collection[str] = (),
) -> Fit:
    """A dear member's matrix may hold the first examples only; so may then those of later tiers."""
    from detectors.engine.device import side_by_side

    is_machine, tenths = examples.is_machine, deal(examples.is_machine, examples.groups, seed)
    test, validation, training = (np.flatnonzero(rows) for rows in (tenths == 0, tenths == 1, tenths > 1))
    by_source = source_folds(examples, min(matrix.shape[0] for matrix in matrices.values()))
    folds = tenths % FOLDS if by_source is None else by_source

    def labelled(matrix: Matrix, rows: np.ndarray, member: str = "") -> Labelled:
        learnt = ~is_machine | examples.of_style.get(member, is_machine)
        rows = rows[(rows < matrix.shape[0]) & learnt[rows]]
        labels = is_machine[rows]
        weight = balanced(labels, examples.sources[rows])  # the classes weigh alike even where a source lacks one
        return matrix[rows], labels, weight / np.bincount(labels, weight)[labels.astype(int)]

    def train_without(name: str, fold: int | None) -> tuple[Head, Curve]:
        shown = (training[:CURVE_ROWS], validation) if fold is None else ()
        watched = [labelled(matrices[name], rows, name) for rows in shown]
        return recipe.train(labelled(matrices[name], training[folds[training] != fold], name), watched, seed)

    lengths = np.zeros(len(tenths)) if examples.lengths is None else examples.lengths
    usual = float(np.median(lengths))
    heads, tops, curves, scores = {}, [], {}, []
    logits: dict[str, Floats] = {}  # on the training rows, from heads that did not see them
    for names in tiers.values():
        for name in names:
            matrix = matrices[name]
            # The head of a single score only rescales it, which the top can undo. Folds would each rescale it apart.
            own_folds = np.unique(folds).tolist() if matrix.shape[1] > 1 else []
            (heads[name], curves[name]), *others = side_by_side(partial(train_without, name), [None, *own_folds])
            logits[name] = heads[name].logits(matrix)
            for fold, (head, _) in zip(own_folds, others, strict=True):
                held = training[(folds[training] == fold) & (training < matrix.shape[0])]
                logits[name][held] = head.logits(matrix[held])
        measured = min(map(len, logits.values()))
        inputs = top_features(
            np.column_stack([each[:measured] for each in logits.values()]), recipe.stacks_probabilities
        )
        watched = [labelled(inputs, rows) for rows in (training, validation)]
        train_top = recipe.top_trainer([column for column, name in enumerate(logits) if name in context])
        if by_source is None:
            top, curve = train_top(watched[0], watched, seed)
        else:  # a corpus is partly new to the heads, as the training rows now are, and partly like the validation rows
            top, curve = train_top(_joined(*watched), watched, seed)
            top = _rescaled(top, watched[1])
        tops.append(top)
        scores.append(top.logits(inputs) * sureness(lengths[:measured], usual))
    curves[ENSEMBLE], logits[ENSEMBLE] = curve, scores[-1]

    test, common = test[test < measured], training[training < measured]
    gates = set_gates(list(tiers), [each[common] for each in scores], is_machine[common])
    staged = tuple(
        Tier(name, tuple(members), *gate) for (name, members), gate in zip(tiers.items(), gates, strict=True)
    )
    results = {
        name: {"accuracy": float(((each[test] > 0) == is_machine[test]).mean())}
        | evaluate_scores(each[test], is_machine[test])
        for name, each in logits.items()
    }
    rows = {"training": len(training), "validation": len(validation), "test": len(test)}
    return Fit(Stack(staged, heads, tuple(tops), recipe.stacks_probabilities, usual), curves, results, rows)


def _joined(*sets: Labelled) -> Labelled:
    inputs, is_machine, weight = map(np.concatenate, zip(*sets, strict=True))
    return inputs, is_machine, weight


def _rescaled(top: Head, validation: Labelled) -> Head:
    """A top that has learnt from new sources is too unsure of text like the fit's, whose log-odds it should give."""
    inputs, is_machine, weight = validation
    slope, intercept = line_through(top.logits(inputs), is_machine, weight)
    return Head(slope * top.weights, slope * top.bias + intercept) if slope > 1 else top
