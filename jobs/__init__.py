"""The commands: what is read, how it is run on Ray, and what is written."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detectors.errors import CurvescanError, InputError
from jobs.config import ExperimentConfig, FitConfig, GenerateConfig, JobConfig

if TYPE_CHECKING:
    from jobs.experiments import experiment
    from jobs.fitting import fit
    from jobs.generating import generate
    from jobs.scanning import IncompleteScan, scan
    from jobs.summary import report

__all__ = [
    "CurvescanError",
    "ExperimentConfig",
    "FitConfig",
    "GenerateConfig",
    "IncompleteScan",
    "InputError",
    "JobConfig",
    "experiment",
    "fit",
    "generate",
    "report",
    "scan",
]
_ON_DEMAND = {  # so that `curvescan --help` loads no heavy library
    "IncompleteScan": "scanning",
    "experiment": "experiments",
    "fit": "fitting",
    "generate": "generating",
    "report": "summary",
    "scan": "scanning",
}


def __getattr__(name: str) -> Any:
    if name in _ON_DEMAND:
        return getattr(import_module(f"jobs.{_ON_DEMAND[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
