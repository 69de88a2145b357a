"""Reads settings as score columns and the features behind them. Touches no model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from detectors import endpoint
from detectors.ensemble.fitted import FittedEnsemble
from detectors.ensemble.members import Member, Ngrams, Probe, ScoreMember, TokenStatistics
from detectors.errors import InputError
from detectors.methods import DETECTORS, Classifier, DetectGPT, Detector
from detectors.methods.detectgpt import DetectGPTBySpans, Discrepancy
from detectors.methods.ensemble import PROBABILITY, Ensemble
from detectors.needs import OF_SPANS, Need, Statistic
from detectors.options import flag
from detectors.settings import DEFAULTS, RANDOM_FILLER, Settings
from detectors.stages.gate import Gate
from detectors.stages.join import Join, ScoreColumn

# The settings that features depend on, which a fitted ensemble keeps.
_OF_ANY = ("window_tokens", "max_windows", "normalise")
_OF_SCORERS = ("scorer", "reference")
_OF_CLASSIFIERS = ("classifier", "classifier_label")
_OF_REWRITES = (
    *("filler", "perturbations", "band_low", "band_high", "mask_rate", "span_length"),
    *("fill_temperature", "fill_top_k", "fill_top_p", "fill_rounds"),
)


@dataclass(frozen=True)
class Request:
    settings: Settings  # with those of the ensemble, if there is one
    needs: tuple[Need, ...]  # without repeats, so that each model runs once however many detectors use it
    members: tuple[Member, ...]
    ensemble: FittedEnsemble | None
    gate: Gate | None
    join: Join

    @classmethod
    def of(cls, settings: Settings) -> "Request":
        ensemble = FittedEnsemble.load(settings.ensemble) if settings.ensemble else None
        if (Ensemble.name in settings.detectors) != bool(ensemble):
            raise InputError("The ensemble detector and --ensemble, the folder that `fit` wrote, go together.")
        settings = _adopt(settings, ensemble) if ensemble else settings
        stacked = list(ensemble.stack.heads) if ensemble else []
        written = stacked if ensemble and settings.features == ("all",) else sorted(settings.features)
        members = {name: _member(name, settings) for name in (*stacked, *written)}

        suffixes = scorer_suffixes(settings.scorer)
        columns = [column for name in settings.detectors for column in _columns(name, settings, suffixes)]
        # Members first: the first need decides the windows, which must be those of the fit.
        askers: list[Member | Detector] = [*members.values(), *(one for column in columns for one in column.detectors)]
        needs = [need for asker in askers for need in asker.needs() if need != PROBABILITY]
        rewrites, gate = any(need.of_rewrites for need in needs), None
        if rewrites and settings.perturbations is None:
            gate = Gate(tuple(map(DetectGPTBySpans, settings.scorer)), (settings.band_low, settings.band_high))
            needs += [need for detector in gate.detectors for need in detector.needs()]
        _check(settings, askers, rewrites)

        leaders = [need for member in members.values() for need in member.needs()] or needs
        length = Need(Statistic.LENGTH, next((need for need in leaders if _of_a_scorer(need)), leaders[0]).model)
        needs += [Need(Statistic.TRACE, need.model) for need in needs if need.statistic in OF_SPANS]
        unique = tuple(dict.fromkeys([length, *needs]))
        kept = tuple(
            (f"rewrite_{need.statistic}{suffixes.get(need.model, '')}", need)
            for need in sorted(unique, key=lambda need: need.column)
            if need.of_rewrites and need.statistic not in OF_SPANS and settings.keep_rewrites
        )
        join = Join(tuple(columns), length, rewrites, kept, tuple(members[name] for name in sorted(written)))
        return cls(settings, unique, tuple(members.values()), ensemble, gate, join)

    def models_giving(self, statistic: Statistic) -> list[str]:
        return [need.model for need in self.needs if need.statistic == statistic]

    @property
    def classifiers(self) -> list[str]:
        return self.models_giving(Statistic.MACHINE_PROBABILITY)

    @property
    def encoders(self) -> list[str]:
        return self.models_giving(Statistic.SUMMARY)

    @property
    def scorer_groups(self) -> list[tuple[str, ...]]:
        """The causal models. Those tied by a reference form one group, which one process runs."""
        needs = list(filter(_of_a_scorer, self.needs))
        names = tuple(dict.fromkeys(name for need in needs for name in (need.model, need.reference) if name))
        return [names] if any(need.reference for need in needs) else [(name,) for name in names]

    @property
    def filler(self) -> str | None:
        """The T5 model, if one runs."""
        return self.settings.filler if self.join.rewrites and self.settings.filler != RANDOM_FILLER else None

    def feature_settings(self) -> dict[str, Any]:
        names = _OF_ANY + _OF_SCORERS * bool(self.scorer_groups) + _OF_CLASSIFIERS * bool(self.classifiers)
        return {name: self.settings.fingerprint()[name] for name in names + _OF_REWRITES * self.join.rewrites}


def _of_a_scorer(need: Need) -> bool:
    others = (Statistic.MACHINE_PROBABILITY, Statistic.SUMMARY, Statistic.NGRAMS, Statistic.ENSEMBLE)
    return need.statistic not in (Statistic.LENGTH, *others)


def _adopt(settings: Settings, ensemble: FittedEnsemble) -> Settings:
    given, defaults = settings.fingerprint(), Settings(ensemble=settings.ensemble).fingerprint()
    for name, fitted in ensemble.settings.items():
        if given[name] not in (fitted, defaults[name]):
            raise InputError(
                f"The ensemble in {settings.ensemble} was fitted with {flag(name)} {fitted}; leave it out."
            )
    models = {name: getattr(settings, name) or DEFAULTS[name] for name in ("scorer", "filler")}
    return replace(settings, **models | ensemble.settings)


def _member(name: str, settings: Settings) -> Member:
    kind, _, detail = name.partition(":")
    scorer = settings.scorer[0]
    if kind == "encoder" and detail:
        return Probe(name, Need(Statistic.SUMMARY, detail))
    if kind == "hidden" and detail.isdecimal() and int(detail):
        return Probe(name, Need(Statistic.HIDDEN, scorer, layer=int(detail)))
    if name == "tokens":
        return TokenStatistics(name, scorer)
    if name == "ngrams":
        return Ngrams(name)
    if name == Discrepancy.name:
        return ScoreMember(name, Discrepancy(scorer))
    if name in DETECTORS and name != Ensemble.name:
        return ScoreMember(name, _columns(name, settings, {})[0].detectors[0])
    raise InputError(
        f"Unknown ensemble member {name!r}. A member is a detector, discrepancy, tokens, ngrams, hidden:LAYER or "
        "encoder:MODEL."
    )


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
    if name == Ensemble.name:
        return [ScoreColumn("score_ensemble", (Ensemble(""),))]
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


def _check(settings: Settings, askers: Sequence[Member | Detector], rewrites: bool) -> None:
    needs = [need for asker in askers for need in asker.needs()]
    if settings.classifier and not any(need.statistic == Statistic.MACHINE_PROBABILITY for need in needs):
        raise InputError("--classifier is given, but --detectors does not list classifier.")
    if settings.reference and not any(need.reference for need in needs):
        raise InputError("--reference is given, but --detectors lists neither fast_detectgpt nor binoculars.")
    if not settings.endpoint:
        return
    for asker in askers:
        if any(_of_a_scorer(need) and need.statistic not in endpoint.STATISTICS for need in asker.needs()):
            raise InputError(
                f"{asker.name} needs the whole next-token distribution, which an endpoint does not give. "
                "With --endpoint, use --detectors log_prob,detectgpt."
            )
    if rewrites and settings.filler == RANDOM_FILLER:
        raise InputError("Random fills come from the scorer's vocabulary, which an endpoint does not give.")
