"""The score columns that a detector's name stands for."""

import re
from collections.abc import Sequence

from detectors.errors import InputError
from detectors.methods import DETECTORS, Classifier, DetectGPT, Detector
from detectors.methods.detectgpt import DetectGPTBySpans, Discrepancy
from detectors.settings import ENSEMBLE, Settings
from detectors.stages.join import ScoreColumn


def slug_of(name: str) -> str:
    """As part of a column's name."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")


def scorer_suffixes(scorers: Sequence[str]) -> dict[str, str]:
    """What tells the columns of several scorers apart: `__gpt2_xl` for `openai-community/gpt2-xl`."""
    if len(scorers) == 1:
        return {}
    slugs = [slug_of(scorer.rstrip("/").rpartition("/")[2]) for scorer in scorers]
    return {
        scorer: f"__{slug}" if slugs.count(slug) == 1 else f"__{slug}_{place}"
        for place, (scorer, slug) in enumerate(zip(scorers, slugs, strict=True), start=1)
    }


def score_columns(name: str, settings: Settings, suffixes: dict[str, str]) -> list[ScoreColumn]:
    if name not in DETECTORS:
        raise InputError(f"Unknown detector {name!r}. The detectors are: {', '.join(DETECTORS)}, {ENSEMBLE}.")
    if name == Classifier.name:
        if not settings.classifier:
            raise InputError(
                "The classifier detector needs --classifier, such as openai-community/roberta-base-openai-detector."
            )
        return [ScoreColumn("score_classifier", (Classifier(settings.classifier),))]

    def under_each_scorer(column: str, kind: type[Detector], required: bool = True) -> list[ScoreColumn]:
        each = tuple(kind(scorer, settings.reference) for scorer in settings.scorer)
        own = [ScoreColumn(column + suffixes[one.model], (one,), required) for one in each if suffixes]
        return [ScoreColumn(column, each, required), *own]

    if name == DetectGPT.name:  # one rewrite has no spread, and leaves only the discrepancy
        estimator = DetectGPT if settings.perturbations else DetectGPTBySpans
        normalised = under_each_scorer("score_detectgpt", estimator, required=settings.perturbations != 1)
        return normalised + under_each_scorer("discrepancy", Discrepancy)
    return under_each_scorer(f"score_{name}", DETECTORS[name])
