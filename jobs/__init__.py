"""The commands: what is read, how it is run on Ray, and what is written."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detectors.errors import CurvescanError, InputError
from jobs.config import CalibrateConfig, ExperimentConfig, FitConfig, GenerateConfig, JobConfig

if TYPE_CHECKING:
    from jobs.auditing import audit
    from jobs.calibrating import calibrate
    from jobs.datasets import score_dataset
    from jobs.experiments import experiment
    from jobs.filtering import filter_corpus
    from jobs.fitting import fit
    from jobs.generating import generate
    from jobs.reporting import report
    from jobs.scanning import IncompleteScan, scan

__version__ = "0.1.0"
__all__ = [
    "CalibrateConfig",
    "CurvescanError",
    "ExperimentConfig",
    "FitConfig",
    "GenerateConfig",
    "IncompleteScan",
    "InputError",
    "JobConfig",
    "audit",
    "calibrate",
    "experiment",
    "filter_corpus",
    "fit",
    "generate",
    "report",
    "scan",
    "score_dataset",
]
_ON_DEMAND = {  # so that `curvescan --help` loads no heavy library
    "IncompleteScan": "scanning",
    "audit": "auditing",
    "calibrate": "calibrating",
    "filter_corpus": "filtering",
    "experiment": "experiments",
    "fit": "fitting",
    "generate": "generating",
    "report": "reporting",
    "score_dataset": "datasets",
    "scan": "scanning",
}


def __getattr__(name: str) -> Any:
    if name in _ON_DEMAND:
        return getattr(import_module(f"jobs.{_ON_DEMAND[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
