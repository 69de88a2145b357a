"""Reads settings as score columns and the features behind them. Touches no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from detectors import endpoint
from detectors.ensemble.fitted import FittedEnsemble
from detectors.ensemble.members import Member
from detectors.ensemble.options import OF_ANY, OF_CLASSIFIERS, OF_REWRITES, OF_SCORERS, adopt, member_named
from detectors.errors import InputError
from detectors.methods import Detector
from detectors.methods.detectgpt import DetectGPTBySpans
from detectors.methods.ensemble import PROBABILITY, Ensemble
from detectors.needs import OF_SPANS, Need, Statistic
from detectors.score_columns import score_columns, scorer_suffixes
from detectors.settings import RANDOM_FILLER, Settings
from detectors.stages.gate import Gate
from detectors.stages.join import Join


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
        settings = adopt(settings, ensemble) if ensemble else settings
        stacked = list(ensemble.stack.heads) if ensemble else []
        written = stacked if ensemble and settings.features == ("all",) else sorted(settings.features)
        members = {name: member_named(name, settings) for name in (*stacked, *written)}

        suffixes = scorer_suffixes(settings.scorer)
        columns = [column for name in settings.detectors for column in score_columns(name, settings, suffixes)]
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
        names = OF_ANY + OF_SCORERS * bool(self.scorer_groups) + OF_CLASSIFIERS * bool(self.classifiers)
        return {name: self.settings.fingerprint()[name] for name in names + OF_REWRITES * self.join.rewrites}


def _of_a_scorer(need: Need) -> bool:
    others = (Statistic.MACHINE_PROBABILITY, Statistic.SUMMARY, Statistic.NGRAMS, Statistic.ENSEMBLE)
    return need.statistic not in (Statistic.LENGTH, *others)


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
