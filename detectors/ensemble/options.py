"""Between options and ensembles: members by name, and the settings that a fitted ensemble brings."""

from dataclasses import replace

from detectors.ensemble.fitted import FittedEnsemble
from detectors.ensemble.members import Member, Ngrams, Probe, ScoreMember, TokenStatistics
from detectors.errors import InputError
from detectors.methods import DETECTORS
from detectors.methods.detectgpt import Discrepancy
from detectors.methods.ensemble import Ensemble
from detectors.needs import Need, Statistic
from detectors.options import flag
from detectors.score_columns import score_columns
from detectors.settings import DEFAULTS, Settings

# The settings that features depend on, which a fitted ensemble keeps.
OF_ANY = ("window_tokens", "max_windows", "normalise")
OF_SCORERS = ("scorer", "reference")
OF_CLASSIFIERS = ("classifier", "classifier_label")
OF_REWRITES = (
    *("filler", "perturbations", "band_low", "band_high", "mask_rate", "span_length"),
    *("fill_temperature", "fill_top_k", "fill_top_p", "fill_rounds"),
)


def adopt(settings: Settings, ensemble: FittedEnsemble) -> Settings:
    given, defaults = settings.fingerprint(), Settings(ensemble=settings.ensemble).fingerprint()
    for name, fitted in ensemble.settings.items():
        if given[name] not in (fitted, defaults[name]):
            raise InputError(
                f"The ensemble in {settings.ensemble} was fitted with {flag(name)} {fitted}; leave it out."
            )
    models = {name: getattr(settings, name) or DEFAULTS[name] for name in ("scorer", "filler")}
    return replace(settings, **models | ensemble.settings)


def member_named(name: str, settings: Settings) -> Member:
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
        return ScoreMember(name, score_columns(name, settings, {})[0].detectors[0])
    raise InputError(
        f"Unknown ensemble member {name!r}. A member is a detector, discrepancy, tokens, ngrams, hidden:LAYER or "
        "encoder:MODEL."
    )
