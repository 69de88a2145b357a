"""What each experiment varies. Each gives the rows of a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from detectors.errors import InputError
from detectors.metrics import evaluate_scores, length_bins
from detectors.score_columns import scorer_suffixes
from detectors.settings import RANDOM_FILLER
from jobs.experiments.lab import Case, Lab, Scored, short

Rows = Iterator[dict[str, Any]]

DECODINGS: dict[str, dict[str, Any]] = {  # changes to the sampling that the options give
    "as given": {},
    "top-p 0.96": {"top_p": 0.96},
    "top-k 40": {"top_k": 40},
    "untruncated": {"top_k": 0, "top_p": 1.0},
}
REVISIONS = (0.0, 0.08, 0.16, 0.24)
PERTURBATIONS = (1, 2, 5, 10, 25, 50, 100, 250, 500, 1000)
THRESHOLD = 0.1  # the paper's, on the discrepancy
SUPERVISED = "openai-community/roberta-base-openai-detector"


@dataclass(frozen=True)
class Design:
    run: Callable[[Lab], Rows]
    varied: str  # the column on the plot's horizontal axis
    series: str = "detector"
    ordered: bool = False  # whether a line may join the points


def main(lab: Lab) -> Rows:
    for case in lab.cases():
        yield from _each_detector(lab, case, lab.scored(case))


def distributions(lab: Lab) -> Rows:
    for case in lab.cases():
        scored = _with_detectgpt(lab, case)
        discrepancy = scored.scores("discrepancy")
        for label, rows in (("human", ~scored.is_machine), ("machine", scored.is_machine)):
            values = discrepancy[rows & np.isfinite(discrepancy)]
            moments = {
                "mean": values.mean(),
                "deviation": values.std(),
                f"above {THRESHOLD}": (values > THRESHOLD).mean(),
            }
            known = {name: float(value) if len(values) else None for name, value in moments.items()}
            yield case.names() | {"label": label, "texts": len(values), **known, "values": values.tolist()}


def decoding(lab: Lab) -> Rows:
    for case in lab.cases():
        for name, sampling in DECODINGS.items():
            yield from _each_detector(lab, case, lab.scored(case, sampling), decoding=name)


def revision(lab: Lab) -> Rows:
    for case in lab.cases():
        for share in REVISIONS:
            yield from _each_detector(lab, case, lab.scored(case, {"revise": share}), revised=f"{share:.0%}")


def cross_model(lab: Lab) -> Rows:
    scorers = lab.config.scorer
    if len(scorers) < 2:
        raise InputError("cross-model needs at least two models, in --source or --scorer.")
    for case in lab.cases():
        scored = _with_detectgpt(lab, case, scorer=scorers)
        for scorer, suffix in (scorer_suffixes(scorers) | {"mean of all": ""}).items():
            yield _row(
                case, scored, scored.scores(f"score_detectgpt{suffix}"), scorer=short(scorer), detector="detectgpt"
            )


def scale(lab: Lab) -> Rows:
    for case in lab.cases():
        for filler in lab.config.fillers or (RANDOM_FILLER, lab.config.filler):
            scored = _with_detectgpt(lab, case, filler=filler)
            yield from _both_forms(case, scored, scored.perturbations, filler=short(filler))


def perturbations(lab: Lab) -> Rows:
    for case in lab.cases():
        scored = _with_detectgpt(lab, case)
        for count in sorted({min(count, scored.perturbations) for count in PERTURBATIONS}):
            yield from _both_forms(case, scored, count, perturbations=count)


def length(lab: Lab) -> Rows:
    for case in lab.cases():
        scored = lab.scored(case)
        for name, rows in length_bins(scored.table["n_tokens"].to_numpy()).items():
            part = Scored(scored.table.filter(rows), scored.measurement, scored.perturbations)
            yield from _each_detector(lab, case, part, tokens=name)


def supervised(lab: Lab) -> Rows:
    classifier = lab.config.classifier or SUPERVISED
    for case in lab.cases():
        scored = lab.scored(case, detectors=["classifier"], classifier=classifier, reference=None)
        yield _row(case, scored, scored.scores("score_classifier"), detector=short(classifier))
        yield from _each_detector(lab, case, lab.scored(case))


def api(lab: Lab) -> Rows:
    if not lab.config.endpoint:
        raise InputError("api needs --endpoint, and --source: the name under which the server knows the model.")
    return supervised(lab) if lab.config.classifier else main(lab)


DESIGNS = {
    "main": Design(main, "detector", series="source"),
    "distributions": Design(distributions, "values", series="label"),
    "decoding": Design(decoding, "decoding"),
    "revision": Design(revision, "revised", ordered=True),
    "cross-model": Design(cross_model, "scorer", series="source"),
    "scale": Design(scale, "filler", ordered=True),
    "perturbations": Design(perturbations, "perturbations", ordered=True),
    "length": Design(length, "tokens", ordered=True),
    "supervised": Design(supervised, "detector", series="source"),
    "api": Design(api, "detector", series="source"),
}


def _with_detectgpt(lab: Lab, case: Case, **changes: Any) -> Scored:
    return lab.scored(case, detectors=(*lab.config.detectors, "detectgpt"), **changes)


def _each_detector(lab: Lab, case: Case, scored: Scored, **varied: Any) -> Rows:
    for name in lab.config.detectors:
        if name != "classifier":
            yield _row(case, scored, scored.scores(f"score_{name}"), **varied, detector=name)


def _both_forms(case: Case, scored: Scored, count: int, **varied: Any) -> Rows:
    yield _row(case, scored, scored.scores("discrepancy", count), **varied, detector="discrepancy")
    if count > 1:
        yield _row(case, scored, scored.scores("score_detectgpt", count), **varied, detector="detectgpt")


def _row(case: Case, scored: Scored, scores: np.ndarray, **varied: Any) -> dict[str, Any]:
    metrics = evaluate_scores(scores, scored.is_machine)
    texts = metrics["n_human"] + metrics["n_machine"]
    return case.names() | varied | {"auroc": metrics["auroc"], "interval": metrics["auroc_interval"], "texts": texts}
