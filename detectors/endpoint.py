"""A model behind an OpenAI-compatible completions endpoint that echoes the log-probs of its prompts."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import urllib3

from detectors.errors import CurvescanError, InputError
from detectors.needs import Floats, Need, Statistic
from detectors.sampling import Sampling

STATISTICS = {Statistic.LENGTH, Statistic.PREDICTED, Statistic.LOG_PROB}
CONTEXT = 1024  # assumed, unless --window-tokens is given
PROMPTS_A_REQUEST = 16
PARALLEL_REQUESTS = 4
RETRY = urllib3.Retry(
    total=6,
    redirect=False,  # the key and the texts go to the named server only
    allowed_methods=["POST"],
    status_forcelist=[408, 429, 500, 502, 503, 504],
    backoff_factor=0.5,
    backoff_jitter=0.5,
    retry_after_max=120,
    raise_on_status=False,
)
_ECHO = {"echo": True, "logprobs": 1, "max_tokens": 0}
_REJECTS_THE_TEXT = (400, 413, 422)


class Endpoint:
    def __init__(self, url: str, model: str, key_variable: str) -> None:
        self.url = url.rstrip("/").removesuffix("/completions") + "/completions"
        self.model, self.key_variable = model, key_variable
        self._key = os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):  # the HTTP library's own error would quote it
            raise InputError(f"{key_variable} holds characters that a key cannot have.")
        self._http = urllib3.PoolManager(maxsize=PARALLEL_REQUESTS, timeout=urllib3.Timeout(connect=10, read=300))

    def check(self, echo: bool = True) -> None:
        """Send one sentence, so that a wrong URL, key or model name is found before the job starts."""
        options = _ECHO if echo else {"max_tokens": 1}
        try:
            response = self._post(["The lamp was still burning at dawn."], options, RETRY.new(connect=1))
            self._require_success(response)
            if echo:
                self._parse(response, 1)
        except CurvescanError as error:
            raise InputError(str(error)) from None

    def measure(self, texts: Sequence[str], needs: Sequence[Need]) -> dict[Need, Floats]:
        """A value a text for each need; NaN throughout for a text that the server rejects."""
        requests = [texts[start : start + PROMPTS_A_REQUEST] for start in range(0, len(texts), PROMPTS_A_REQUEST)]
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            rows = [row for reply in pool.map(self._log_probs, requests) for row in reply]
        lengths = np.array([np.nan if row is None else len(row) for row in rows], dtype=np.float64)
        values = {
            Statistic.LENGTH: lengths,
            Statistic.PREDICTED: np.maximum(lengths - 1, 0),
            Statistic.LOG_PROB: np.array([np.nan if row is None or len(row) < 2 else row[1:].mean() for row in rows]),
        }
        return {need: values[need.statistic] for need in needs}

    def _log_probs(self, texts: Sequence[str]) -> Sequence[Floats | None]:
        response = self._post(texts, _ECHO)
        if response.status not in _REJECTS_THE_TEXT:
            return self._parse(response, len(texts))
        return [None] if len(texts) == 1 else [row for text in texts for row in self._log_probs([text])]

    def complete(self, prompts: Sequence[str], tokens: int, sampling: Sampling, seed: int) -> list[str]:
        """A sampled continuation of each prompt."""
        options = {"max_tokens": tokens, "temperature": sampling.temperature, "top_p": sampling.top_p, "seed": seed}
        if sampling.top_k:  # an extension, which not every server accepts
            options["top_k"] = sampling.top_k

        def one(prompt: str) -> str:
            response = self._post([prompt], options)
            self._require_success(response)
            return response.json()["choices"][0]["text"]

        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return list(pool.map(one, prompts))

    def _post(self, texts: Sequence[str], options: dict[str, Any], retry: urllib3.Retry = RETRY) -> Any:
        body = {"model": self.model, "prompt": list(texts), **options}
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            return self._http.request("POST", self.url, json=body, headers=headers, retries=retry, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            cause = type(getattr(error, "reason", error)).__name__
            raise CurvescanError(f"The endpoint {self.url} could not be reached ({cause}).") from None

    def _require_success(self, response: Any) -> None:
        if response.status in (401, 403):  # such replies often quote part of the key
            raise CurvescanError(f"The endpoint {self.url} answered {response.status}: check {self.key_variable}.")
        if response.status != 200:
            reply = response.data.decode(errors="replace")
            reply = " ".join((reply.replace(self._key, "[key]") if self._key else reply).split())[:200]
            raise CurvescanError(f"The endpoint {self.url} answered {response.status} for {self.model}: {reply}")

    def _parse(self, response: Any, count: int) -> list[Floats]:
        self._require_success(response)
        try:
            choices = {choice["index"]: choice["logprobs"]["token_logprobs"] for choice in response.json()["choices"]}
            rows = [np.array(choices[index], dtype=np.float64) for index in range(count)]
            if all(len(row) and np.isfinite(row[1:]).all() for row in rows):
                return rows
        except (ValueError, KeyError, TypeError):
            pass
        raise CurvescanError(f"The endpoint {self.url} does not echo the log-probs of its prompts.")
