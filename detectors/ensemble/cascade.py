"""A fitted ensemble as the settings want it run: which tiers, with or without gates."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detectors.ensemble.fitted import FittedEnsemble
from detectors.errors import InputError
from detectors.measurement import Measurement
from detectors.settings import ENSEMBLE_TOLERANCE, Settings
from detectors.stages.gather import Gather
from detectors.stages.survey import Cutter

BUILT_IN = Path(__file__).parents[1] / "default"


@dataclass(frozen=True)
class Cascade:
    ensemble: FittedEnsemble
    measurements: tuple[Measurement, ...]  # one for each tier that runs
    gated: bool
    cutter: Cutter
    gather: Gather

    @classmethod
    def of(cls, settings: Settings) -> "Cascade":
        """The ensemble brings its own models and their settings. Only the engine's are the user's."""
        ensemble = FittedEnsemble.load(settings.ensemble or str(BUILT_IN))
        engine: dict[str, Any] = vars(settings.engine()) | {"tolerance": settings.tolerance or ENSEMBLE_TOLERANCE}
        own = Settings(**engine | ensemble.settings)
        tiers = ensemble.stack.tiers[:1] if settings.tiers == "first" else ensemble.stack.tiers
        measurements = tuple(Measurement.of(replace(own, vectors=tier.members).resolved()) for tier in tiers)
        members = {member.name: member for measurement in measurements for member in measurement.members}
        names = sorted(members if settings.features == ("all",) else settings.features)
        if unknown := [name for name in names if name not in members]:
            raise InputError(f"--features {unknown[0]}: the members that run are {', '.join(members)}.")
        gather = Gather(tuple(tier.name for tier in tiers), tuple(members[name] for name in names))
        gated = settings.tiers == "cascade" and len(tiers) > 1
        return cls(ensemble, measurements, gated, Cutter(ensemble.passage_words, settings.max_passages), gather)

    def share(self, tier: int) -> float:
        """Of the passages, expected to reach this tier."""
        return self.ensemble.stack.tiers[tier].reached if self.gated else 1.0

    def identity(self) -> dict[str, Any]:
        """What a calibration of its score holds for."""
        tiers = "cascade" if self.gated else "all" if len(self.measurements) > 1 else "first"
        return {"ensemble": self.ensemble.digest, "tiers": tiers}
