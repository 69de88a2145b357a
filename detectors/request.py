"""Reads settings as score columns and the features behind them. Touches no model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from detectors import endpoint
from detectors.errors import InputError
from detectors.methods import DETECTORS, Classifier, DetectGPT, Detector
from detectors.methods.detectgpt import DetectGPTBySpans, Discrepancy
from detectors.needs import OF_SPANS, Need, Statistic
from detectors.settings import RANDOM_FILLER, Settings
from detectors.stages.gate import Gate
from detectors.stages.join import Join, ScoreColumn


@dataclass(frozen=True)
class Request:
    settings: Settings
    needs: tuple[Need, ...]  # without repeats, so that each model runs once however many detectors use it
    gate: Gate | None
    join: Join

    @classmethod
    def of(cls, settings: Settings) -> "Request":
        suffixes = scorer_suffixes(settings.scorer)
        columns = [column for name in settings.detectors for column in _columns(name, settings, suffixes)]
        detectors = [detector for column in columns for detector in column.detectors]
        rewrites = any(need.of_rewrites for detector in detectors for need in detector.needs())
        gate = None
        if rewrites and settings.perturbations is None:
            gate = Gate(tuple(map(DetectGPTBySpans, settings.scorer)), (settings.band_low, settings.band_high))
            detectors += gate.detectors
        _check(settings, detectors, rewrites)

        needs = [need for detector in detectors for need in detector.needs()]
        scorer_runs = any(not isinstance(detector, Classifier) for detector in detectors)
        length = Need(Statistic.LENGTH, settings.scorer[0] if scorer_runs else needs[0].model)
        needs += [Need(Statistic.TRACE, need.model) for need in needs if need.statistic in OF_SPANS]
        unique = tuple(dict.fromkeys([length, *needs]))
        kept = tuple(
            (f"rewrite_{need.statistic}{suffixes.get(need.model, '')}", need)
            for need in sorted(unique, key=lambda need: need.column)
            if need.of_rewrites and need.statistic not in OF_SPANS and settings.keep_rewrites
        )
        return cls(settings, unique, gate, Join(tuple(columns), length, rewrites, kept))

    @property
    def classifiers(self) -> list[str]:
        return [need.model for need in self.needs if need.statistic == Statistic.MACHINE_PROBABILITY]

    @property
    def scorer_groups(self) -> list[tuple[str, ...]]:
        """The causal models. Those tied by a reference form one group, which one process runs."""
        needs = [need for need in self.needs if need.model not in self.classifiers]
        names = tuple(dict.fromkeys(name for need in needs for name in (need.model, need.reference) if name))
        return [names] if any(need.reference for need in needs) else [(name,) for name in names]

    @property
    def filler(self) -> str | None:
        """The T5 model, if one runs."""
        return self.settings.filler if self.join.rewrites and self.settings.filler != RANDOM_FILLER else None


def scorer_suffixes(scorers: Sequence[str]) -> dict[str, str]:
    """What tells the columns of several scorers apart: `__gpt2_xl` for `openai-community/gpt2-xl`."""
    if len(scorers) == 1:
        return {}
    slugs = [re.sub(r"[^a-z0-9]+", "_", scorer.rstrip("/").rpartition("/")[2].lower()).strip("_") for scorer in scorers]
    return {
        scorer: f"__{slug}" if slugs.count(slug) == 1 else f"__{slug}_{place}"
        for place, (scorer, slug) in enumerate(zip(scorers, slugs, strict=True), start=1)
    }


def _columns(name: str, settings: Settings, suffixes: dict[str, str]) -> list[ScoreColumn]:
    if name not in DETECTORS:
        raise InputError(f"Unknown detector {name!r}. The detectors are: {', '.join(DETECTORS)}.")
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


def _check(settings: Settings, detectors: list[Detector], rewrites: bool) -> None:
    if settings.classifier and Classifier.name not in settings.detectors:
        raise InputError("--classifier is given, but --detectors does not list classifier.")
    if settings.reference and not any(need.reference for detector in detectors for need in detector.needs()):
        raise InputError("--reference is given, but --detectors lists neither fast_detectgpt nor binoculars.")
    if not settings.endpoint:
        return
    for detector in detectors:
        local = isinstance(detector, Classifier)
        if not local and any(need.statistic not in endpoint.STATISTICS for need in detector.needs()):
            raise InputError(
                f"{detector.name} needs the whole next-token distribution, which an endpoint does not give. "
                "With --endpoint, use --detectors log_prob,detectgpt."
            )
    if rewrites and settings.filler == RANDOM_FILLER:
        raise InputError("Random fills come from the scorer's vocabulary, which an endpoint does not give.")
