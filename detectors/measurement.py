"""Reads settings as the score columns of whole texts, and the features behind them. Touches no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from detectors import endpoint
from detectors.ensemble.members import Member, member_named, one_a_column
from detectors.errors import InputError
from detectors.methods import Detector
from detectors.methods.detectgpt import DetectGPTBySpans
from detectors.needs import OF_SPANS, Need, Statistic
from detectors.score_columns import score_columns, scorer_suffixes
from detectors.settings import RANDOM_FILLER, Settings
from detectors.stages.gate import Gate
from detectors.stages.join import Join

# The settings that a measurement depends on, by the models that it uses.
OF_ANY = ("window_tokens", "max_windows")
OF_SCORERS = ("scorer", "reference")
OF_CLASSIFIERS = ("classifier", "classifier_label")
OF_REWRITES = (
    *("filler", "perturbations", "band_low", "band_high", "mask_rate", "span_length"),
    *("fill_temperature", "fill_top_k", "fill_top_p", "fill_rounds"),
)


@dataclass(frozen=True)
class Measurement:
    """The `detectors` and `vectors` of its settings, which must be resolved."""

    settings: Settings
    needs: tuple[Need, ...]  # without repeats, so that each model runs once however many detectors use it
    members: tuple[Member, ...]
    gate: Gate | None
    join: Join

    @classmethod
    def of(cls, settings: Settings) -> "Measurement":
        members = tuple(member_named(name, settings) for name in sorted(settings.vectors))
        suffixes = scorer_suffixes(settings.scorer)
        columns = [column for name in settings.detectors for column in score_columns(name, settings, suffixes)]
        askers: list[Member | Detector] = [*members, *(one for column in columns for one in column.detectors)]
        needs = [need for asker in askers for need in asker.needs()]
        rewrites, gate = any(need.of_rewrites for need in needs), None
        if rewrites and settings.perturbations is None:
            gate = Gate(tuple(map(DetectGPTBySpans, settings.scorer)), (settings.band_low, settings.band_high))
            needs += [need for detector in gate.detectors for need in detector.needs()]
        _check(settings, askers, rewrites)

        length = Need(Statistic.LENGTH, next((need for need in needs if _of_a_scorer(need)), needs[0]).model)
        needs += [Need(Statistic.TRACE, need.model) for need in needs if need.statistic in OF_SPANS]
        unique = tuple(dict.fromkeys([length, *needs]))
        kept = tuple(
            (f"rewrite_{need.statistic}{suffixes.get(need.model, '')}", need)
            for need in sorted(unique, key=lambda need: need.column)
            if need.of_rewrites and need.statistic not in OF_SPANS and settings.keep_rewrites
        )
        vectors = tuple((each.column, each.type) for each in one_a_column(members).values())
        join = Join(tuple(columns), length, rewrites, kept, vectors)
        return cls(settings, unique, members, gate, join)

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

    @property
    def local_models(self) -> list[str]:
        scorers = [] if self.settings.endpoint else [name for group in self.scorer_groups for name in group]
        return list(filter(None, [*scorers, self.filler, *self.classifiers, *self.encoders]))

    def used_settings(self) -> dict[str, Any]:
        paired = any(need.reference for need in self.needs)
        names = OF_ANY + OF_SCORERS[: bool(self.scorer_groups) + paired] + OF_CLASSIFIERS * bool(self.classifiers)
        return {name: self.settings.fingerprint()[name] for name in names + OF_REWRITES * self.join.rewrites}


def _of_a_scorer(need: Need) -> bool:
    others = (Statistic.MACHINE_PROBABILITY, Statistic.SUMMARY, Statistic.NGRAMS)
    return need.statistic not in (Statistic.LENGTH, *others)


def _check(settings: Settings, askers: Sequence[Member | Detector], rewrites: bool) -> None:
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
