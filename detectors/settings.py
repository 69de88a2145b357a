"""Everything that decides what is computed for a text. Imports the standard library only."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self
from urllib.parse import urlsplit

from detectors.errors import InputError
from detectors.options import Names, Options, option

RANDOM_FILLER = "random"
BASELINES = ("log_prob", "rank", "log_rank", "entropy")

ENSEMBLE = "ensemble"
ZERO_SHOT = ("fast_detectgpt", *BASELINES)
DEFAULTS: dict[str, Any] = {"scorer": ("openai-community/gpt2",), "filler": "google-t5/t5-small", "tiers": "all"}
PRESETS: dict[str, dict[str, Any]] = {
    "screen": {"detectors": (ENSEMBLE,), "tiers": "first"},
    "balanced": {"detectors": (ENSEMBLE,), "tiers": "cascade"},
    "full": {"detectors": (ENSEMBLE, "detectgpt", *ZERO_SHOT), "features": ("all",)},
    "paper": {
        "detectors": ("detectgpt", *BASELINES),
        "scorer": ("openai-community/gpt2-xl",),
        "filler": "google-t5/t5-3b",
        "perturbations": 100,
    },
}
TOLERANCE = 0.01  # on the mean log-prob of a text, under `--precision auto`
ENSEMBLE_TOLERANCE = 0.04  # for an ensemble's members, whose own noise on a passage is far larger

_MODELS, _VERDICTS, _REWRITES, _ENGINE = "Detectors and models", "Verdicts", "Rewrites", "Engine"


@dataclass(frozen=True, kw_only=True)
class EngineSettings(Options):
    """How models run."""

    seed: int = option(0, "Seed of all sampling.", _ENGINE, low=0)
    precision: str = option(
        "auto",
        "auto, float32 or bfloat16. auto is the fastest that keeps the tolerance.",
        _ENGINE,
        choices=("auto", "float32", "bfloat16"),
    )
    tolerance: float | None = option(
        None, f"On mean log-prob. Default: {TOLERANCE}, and {ENSEMBLE_TOLERANCE} in an ensemble.", _ENGINE, low=1e-6
    )
    device: str = option("auto", "auto, cpu or cuda.", _ENGINE, choices=("auto", "cpu", "cuda"))
    batch_tokens: int | None = option(
        None, "Tokens in a forward pass. Default: 1,024 on a CPU, 16,384 on a GPU.", _ENGINE, low=1
    )

    def engine(self) -> "EngineSettings":
        """These fields alone, without those of a subclass."""
        return EngineSettings(**{spec.name: getattr(self, spec.name) for spec in fields(EngineSettings)})

    @property
    def is_rough(self) -> bool:
        """Whether the tolerance is as wide as an ensemble's, so that a classifier need not stay in float32."""
        return (self.tolerance or TOLERANCE) >= ENSEMBLE_TOLERANCE


@dataclass(frozen=True, kw_only=True)
class Settings(EngineSettings):
    """The options of a `Scanner`, which are also options of `curvescan scan`."""

    preset: str | None = option(
        None,
        "screen: no large model. balanced, the default: a cascade. full: every model on every document, with all "
        "columns. paper: DetectGPT as published. Other options win.",
        _MODELS,
        choices=tuple(PRESETS),
    )
    detectors: Names = option(
        (),
        "Any of detectgpt, npr, log_prob, rank, log_rank, entropy, lrr, fast_detectgpt, binoculars, classifier, "
        "ensemble. Default: the preset's, or with --scorer fast_detectgpt and four baselines.",
        _MODELS,
    )
    scorer: Names = option(
        (), f"Causal LM, by hub name or folder; or several. Default: {DEFAULTS['scorer'][0]}.", _MODELS
    )
    reference: str | None = option(None, "Second LM of a pair, for binoculars and fast_detectgpt.", _MODELS)
    filler: str = option("", f"T5-family model, or '{RANDOM_FILLER}'. Default: {DEFAULTS['filler']}.", _MODELS)
    classifier: str | None = option(None, "Sequence classifier, for the classifier detector.", _MODELS)
    classifier_label: str | None = option(None, "The classifier's machine class, if its labels do not say.", _MODELS)
    ensemble: str | None = option(None, "A folder from `fit`, in place of the built-in ensemble.", _MODELS)
    tiers: str | None = option(
        None,
        "Of the ensemble: first, cascade or all. Default: by preset.",
        _MODELS,
        choices=("first", "cascade", "all"),
    )
    features: Names = option((), "Members of the ensemble whose log-odds to write as columns, or 'all'.", _MODELS)
    vectors: Names = option((), "Members, named as for `fit`, whose raw features to write as columns.", _MODELS)
    endpoint: str | None = option(None, "Base URL of an OpenAI-compatible server that serves the scorer.", _MODELS)
    api_key_env: str = option("CURVESCAN_API_KEY", "Environment variable that holds the endpoint's key.", _MODELS)

    calibration: str | None = option(None, "A folder from `calibrate`. Default: the built-in ensemble's.", _VERDICTS)
    fpr: float | None = option(
        None, "The share of human texts that may be flagged. Default: 0.01.", _VERDICTS, low=1e-6, high=0.5
    )

    perturbations: int | None = option(None, "Exactly K rewrites a text. Default: adaptive.", _REWRITES, low=1)
    band_low: float = option(1.9, "Adaptive K: where DetectGPT's uncertain band starts.", _REWRITES)
    band_high: float = option(2.1, "Adaptive K: where it ends.", _REWRITES)
    mask_rate: float = option(0.15, "Share of the words that a rewrite masks.", _REWRITES, low=0.001, high=0.8)
    span_length: int = option(2, "Words in a masked span.", _REWRITES, low=1, high=20)
    fill_temperature: float = option(1.0, "Temperature of the filler.", _REWRITES, low=0.01)
    fill_top_k: int = option(50, "Fill from the k likeliest tokens; 0 for all.", _REWRITES, low=0)
    fill_top_p: float = option(1.0, "Fill from this much probability mass.", _REWRITES, low=0.01, high=1)
    fill_rounds: int = option(1, "Fill the masks in this many rounds, each seeing the last.", _REWRITES, low=1)
    keep_rewrites: bool = option(False, "Also write the rewrites and their statistics.", _REWRITES)

    window_tokens: int | None = option(
        None, "Longest window. Default: the scorer's context, up to 2,048; 1,024 at an endpoint.", _ENGINE, low=16
    )
    max_windows: int = option(8, "Windows scored in a long text, evenly spread; 0 for all.", _ENGINE, low=0)
    max_passages: int = option(256, "Likewise, of the ensemble's passages of about 120 words.", _ENGINE, low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.endpoint:
            check_endpoint(self.endpoint, self.api_key_env)
            if not self.scorer:
                raise InputError("--endpoint needs --scorer: the name under which the server knows the model.")
        if not self.band_low <= self.band_high:
            raise InputError(f"--band-low ({self.band_low}) must not exceed --band-high ({self.band_high}).")
        self._set("detectors", tuple(dict.fromkeys(name.lower().replace("-", "_") for name in self.detectors)))

    def resolved(self) -> Self:
        """With the preset and the defaults filled in."""
        own_models = any((self.scorer, self.reference, self.filler, self.classifier, self.perturbations))
        defaults = DEFAULTS.copy()
        if self.preset:
            defaults |= PRESETS[self.preset]
        elif self.ensemble or not (own_models or self.vectors):
            defaults |= PRESETS["balanced"]
        elif not self.vectors:
            defaults["detectors"] = ZERO_SHOT
        if self.detectors:  # exactly these
            defaults |= {"tiers": "all", "features": defaults.get("features", ()) * (ENSEMBLE in self.detectors)}
        return replace(self, **{name: value for name, value in defaults.items() if not getattr(self, name)})

    def fingerprint(self) -> dict[str, Any]:
        """The settings that can change a score, as JSON values. An ensemble is known by its digest instead."""
        neutral = {"preset", "device", "batch_tokens", "api_key_env", "endpoint", "ensemble", "calibration", "fpr"}
        values = {spec.name: getattr(self, spec.name) for spec in fields(Settings) if spec.name not in neutral}
        unordered = {name: sorted(values[name]) for name in ("detectors", "features", "vectors")}
        return values | unordered | {"scorer": list(self.scorer), "remote": bool(self.endpoint)}


def check_endpoint(endpoint: str, key_variable: str) -> None:
    url = urlsplit(endpoint)
    if url.username or url.password or url.query:
        raise InputError(f"--endpoint is shown in messages, so it takes no key: put that in {key_variable}.")
    if url.scheme not in ("http", "https") or not url.hostname:
        raise InputError("--endpoint must be a URL such as http://localhost:8000/v1.")
