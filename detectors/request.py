"""Reads settings as what is to be computed: detectors on whole texts, an ensemble on passages, and verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from detectors.calibration import Calibration
from detectors.ensemble.cascade import BUILT_IN, Cascade
from detectors.errors import InputError
from detectors.hub import Checkpoint
from detectors.measurement import Measurement
from detectors.options import flag
from detectors.settings import ENSEMBLE, Settings
from detectors.stages.judge import VERDICT, Judge
from detectors.stages.survey import SURVEY

_OWN_MODELS = ("scorer", "reference", "filler", "classifier", "perturbations", "endpoint")


@dataclass(frozen=True)
class Request:
    settings: Settings  # resolved
    whole_texts: Measurement | None
    cascade: Cascade | None
    surveyed: bool  # whether lengths and languages are written, as verdicts need

    @classmethod
    def of(cls, given: Settings, surveyed: bool = False) -> "Request":
        settings = given.resolved()
        others = tuple(name for name in settings.detectors if name != ENSEMBLE)
        whole_texts = Measurement.of(replace(settings, detectors=others)) if others or settings.vectors else None
        cascade = Cascade.of(settings) if ENSEMBLE in settings.detectors else None
        _refuse_idle_options(given, whole_texts, cascade)
        return cls(settings, whole_texts, cascade, surveyed or bool(cascade or settings.calibration))

    @property
    def measurements(self) -> list[Measurement]:
        return [*filter(None, [self.whole_texts]), *(self.cascade.measurements if self.cascade else ())]

    @property
    def schema(self) -> pa.Schema:
        """The columns that are added, before those of a verdict."""
        parts = [self.whole_texts and self.whole_texts.join.schema, self.cascade and self.cascade.gather.schema]
        return pa.unify_schemas([*filter(None, parts), *[SURVEY] * self.surveyed])

    def full_schema(self, judge: Judge | None) -> pa.Schema:
        return pa.schema([*self.schema, *(VERDICT if judge else ())])

    def calibrated_score(self, checkpoints: Mapping[str, Checkpoint]) -> dict[str, Any]:
        """The score that verdicts rest on, and all that it depends on: the ensemble's, or the first detector's."""
        if self.cascade:
            return {"detectors": ENSEMBLE} | self.cascade.identity()
        if not self.settings.detectors:
            raise InputError("A calibration needs a score, and --detectors lists none.")
        alone = Measurement.of(replace(self.settings, detectors=self.settings.detectors[:1], vectors=()))
        revisions = {name: checkpoints[name].revision for name in alone.local_models}
        return {"detectors": self.settings.detectors[0]} | alone.used_settings() | {"revisions": revisions}

    def built_in_calibration(self) -> Calibration | None:
        if self.cascade is None or self.settings.ensemble:
            return None
        return Calibration.load(BUILT_IN / self.cascade.identity()["tiers"])

    def judge(self, checkpoints: Mapping[str, Checkpoint]) -> Judge | None:
        settings = self.settings
        calibration = Calibration.load(settings.calibration) if settings.calibration else self.built_in_calibration()
        if calibration is None:
            if settings.fpr:
                raise InputError("--fpr needs --calibration, a folder that `calibrate` wrote for these settings.")
            return None
        calibration.check_fits(self.calibrated_score(checkpoints))
        return Judge.of(calibration, settings.fpr or calibration.fpr)


def _refuse_idle_options(given: Settings, whole_texts: Measurement | None, cascade: Cascade | None) -> None:
    """An option that would change nothing is a misunderstanding."""
    for name in ("ensemble", "features") if cascade is None else ():
        if getattr(given, name):
            raise InputError(f"{flag(name)} is given, but --detectors does not list ensemble.")
    if whole_texts is None:
        for name in _OWN_MODELS:
            if getattr(given, name):
                raise InputError(f"{flag(name)} would go unused: an ensemble brings its own models. Add --detectors.")
    elif given.classifier and not whole_texts.classifiers:
        raise InputError("--classifier is given, but --detectors does not list classifier.")
    elif given.reference and not any(need.reference for need in whole_texts.needs):
        raise InputError("--reference is given, but --detectors lists neither fast_detectgpt nor binoculars.")
