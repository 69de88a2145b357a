"""Everything that decides what is computed for a text. Imports the standard library only."""

from dataclasses import dataclass, fields
from typing import Any
from urllib.parse import urlsplit

from detectors.errors import InputError
from detectors.options import Names, Options, option

RANDOM_FILLER = "random"
BASELINES = ("log_prob", "rank", "log_rank", "entropy")

DEFAULTS: dict[str, Any] = {
    "detectors": ("fast_detectgpt", *BASELINES),
    "scorer": ("openai-community/gpt2",),
    "filler": "google-t5/t5-small",
}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "detectors": ("detectgpt", *BASELINES),
        "scorer": ("openai-community/gpt2-xl",),
        "filler": "google-t5/t5-3b",
        "perturbations": 100,
    },
}

_MODELS, _REWRITES, _ENGINE = "Detectors and models", "Rewrites", "Engine"


@dataclass(frozen=True, kw_only=True)
class EngineSettings(Options):
    """How models run."""

    seed: int = option(0, "Seed of all sampling.", _ENGINE, low=0)
    precision: str = option(
        "auto",
        "auto, float32 or bfloat16. auto is the fastest that keeps mean log-prob within 0.01.",
        _ENGINE,
        choices=("auto", "float32", "bfloat16"),
    )
    device: str = option("auto", "auto, cpu or cuda.", _ENGINE, choices=("auto", "cpu", "cuda"))
    batch_tokens: int | None = option(
        None, "Tokens in a forward pass. Default: 1,024 on a CPU, 16,384 on a GPU.", _ENGINE, low=1
    )

    def engine(self) -> "EngineSettings":
        """These four fields alone, without those of a subclass."""
        return EngineSettings(**{spec.name: getattr(self, spec.name) for spec in fields(EngineSettings)})


@dataclass(frozen=True, kw_only=True)
class Settings(EngineSettings):
    """The options of a `Scanner`, which are also options of `curvescan scan`."""

    preset: str | None = option(
        None, "paper: DetectGPT and its baselines as published. Other options win.", _MODELS, choices=tuple(PRESETS)
    )
    detectors: Names = option(
        (),
        "Any of detectgpt, npr, log_prob, rank, log_rank, entropy, lrr, fast_detectgpt, binoculars, classifier, "
        f"ensemble. Default: {', '.join(DEFAULTS['detectors'])}.",
        _MODELS,
    )
    scorer: Names = option(
        (), f"Causal LM, by hub name or folder; or several. Default: {DEFAULTS['scorer'][0]}.", _MODELS
    )
    reference: str | None = option(None, "Second LM of a pair, for binoculars and fast_detectgpt.", _MODELS)
    filler: str = option("", f"T5-family model, or '{RANDOM_FILLER}'. Default: {DEFAULTS['filler']}.", _MODELS)
    classifier: str | None = option(None, "Sequence classifier, for the classifier detector.", _MODELS)
    classifier_label: str | None = option(None, "The classifier's machine class, if its labels do not say.", _MODELS)
    ensemble: str | None = option(None, "The folder of a fitted ensemble. It brings its own models.", _MODELS)
    features: Names = option((), "Ensemble members whose features to write as columns, or 'all'.", _MODELS)
    endpoint: str | None = option(None, "Base URL of an OpenAI-compatible server that serves the scorer.", _MODELS)
    api_key_env: str = option("CURVESCAN_API_KEY", "Environment variable that holds the endpoint's key.", _MODELS)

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
    normalise: bool = option(False, "Score texts with plain spaces and quotes, as ensembles are fitted.", _ENGINE)
    max_windows: int = option(8, "Windows scored in a long text, evenly spread; 0 for all.", _ENGINE, low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.endpoint:
            check_endpoint(self.endpoint, self.api_key_env)
            if not self.scorer:
                raise InputError("--endpoint needs --scorer: the name under which the server knows the model.")
        if not self.band_low <= self.band_high:
            raise InputError(f"--band-low ({self.band_low}) must not exceed --band-high ({self.band_high}).")
        defaults = DEFAULTS | ({"detectors": ()} if self.features else {})
        if self.ensemble:  # which names its own models, once it is read
            defaults = {"detectors": ("ensemble",)}
        for name, value in (defaults | PRESETS.get(self.preset or "", {})).items():
            if not getattr(self, name):
                self._set(name, value)
        self._set("detectors", tuple(dict.fromkeys(name.lower().replace("-", "_") for name in self.detectors)))

    def fingerprint(self) -> dict[str, Any]:
        """The settings that can change a score, as JSON values."""
        neutral = {"preset", "device", "batch_tokens", "api_key_env", "endpoint"}
        values = {spec.name: getattr(self, spec.name) for spec in fields(Settings) if spec.name not in neutral}
        return values | {
            "detectors": sorted(self.detectors),
            "scorer": list(self.scorer),
            "features": sorted(self.features),
            "remote": bool(self.endpoint),
        }


def check_endpoint(endpoint: str, key_variable: str) -> None:
    url = urlsplit(endpoint)
    if url.username or url.password or url.query:
        raise InputError(f"--endpoint is shown in messages, so it takes no key: put that in {key_variable}.")
    if url.scheme not in ("http", "https") or not url.hostname:
        raise InputError("--endpoint must be a URL such as http://localhost:8000/v1.")
