"""What is computed: detectors, the stages that feed them and the engine that runs models. Needs no Ray."""

from typing import TYPE_CHECKING, Any

from detectors.errors import CurvescanError, InputError
from detectors.settings import Settings

if TYPE_CHECKING:
    from detectors.scanner import Scanner

__all__ = ["CurvescanError", "InputError", "Scanner", "Settings"]


def __getattr__(name: str) -> Any:
    if name == "Scanner":  # on demand, so that `curvescan --help` loads neither numpy nor pyarrow
        from detectors.scanner import Scanner

        return Scanner
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
