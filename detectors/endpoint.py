"""A model behind an OpenAI-compatible completions endpoint that echoes the log-probs of its prompts."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import urllib3

from detectors.errors import CurvescanError, InputError
from detectors.needs import OF_SPANS, Need, Statistic
from detectors.sampling import Sampling
from detectors.spans import Trace

STATISTICS = {Statistic.LENGTH, Statistic.PREDICTED, Statistic.LOG_PROB, *OF_SPANS}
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

    def check(self, echo: bool = True, offsets: bool = False) -> None:
        """Send one sentence, so that a wrong URL, key or model name is found before the job starts."""
        options = _ECHO if echo else {"max_tokens": 1}
        try:
            response = self._post(["The lamp was still burning at dawn."], options, RETRY.new(connect=1))
            self._require_success(response)
            trace = self._parse(response, 1)[0] if echo else None
            if offsets and trace is not None and np.isnan(trace[0]).any():
                raise CurvescanError(f"Adaptive K needs text_offset, which {self.url} omits. Pass --perturbations.")
        except CurvescanError as error:
            raise InputError(str(error)) from None

    def measure(self, texts: Sequence[str], needs: Sequence[Need]) -> dict[Need, Any]:
        """A value a text for each need; NaN throughout for a text that the server rejects."""
        requests = [texts[start : start + PROMPTS_A_REQUEST] for start in range(0, len(texts), PROMPTS_A_REQUEST)]
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            replies = [trace for reply in pool.map(self._traces, requests) for trace in reply]
        predicted = np.array([np.nan if trace is None else trace.shape[1] for trace in replies], dtype=np.float64)
        traces = [np.empty((2, 0)) if trace is None else trace for trace in replies]
        values = {
            Statistic.LENGTH: predicted + 1,
            Statistic.PREDICTED: predicted,
            Statistic.LOG_PROB: np.array([trace[1].mean() if trace.size else np.nan for trace in traces]),
            Statistic.TRACE: traces,
        }
        return {need: values[need.statistic] for need in needs}

    def _traces(self, texts: Sequence[str]) -> Sequence[Trace | None]:
        response = self._post(texts, _ECHO)
        if response.status not in _REJECTS_THE_TEXT:
            return self._parse(response, len(texts))
        return [None] if len(texts) == 1 else [trace for text in texts for trace in self._traces([text])]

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

    def _parse(self, response: Any, count: int) -> list[Trace]:
        self._require_success(response)
        try:
            choices = {choice["index"]: choice["logprobs"] for choice in response.json()["choices"]}
            rows = [(choices[index].get("text_offset"), choices[index]["token_logprobs"]) for index in range(count)]
            tables = [np.array([starts or [None] * len(values), values], dtype=np.float64) for starts, values in rows]
            if all(table.size and np.isfinite(table[1, 1:]).all() for table in tables):
                return [table[:, 1:] for table in tables]  # the first token has no log-prob
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise CurvescanError(f"The endpoint {self.url} does not echo the log-probs of its prompts.")
