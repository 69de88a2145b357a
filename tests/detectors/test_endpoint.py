"""A scorer behind a loopback server."""

import time
import traceback

import pandas as pd
import pytest

from detectors import CurvescanError, InputError, Scanner, endpoint
from tests.support.models import TEXTS
from tests.support.server import KEY, MODEL


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(endpoint.RETRY, "backoff_factor", 0)
    monkeypatch.setattr(endpoint.RETRY, "backoff_jitter", 0)


def remote(server, **options):
    return Scanner(**{"endpoint": server.url, "scorer": MODEL, "detectors": "log_prob"} | options)


@pytest.mark.parametrize("perturbations", [4, None])
def test_scores_equal_those_of_the_same_model_run_locally(server, scorer, filler, perturbations):
    options = {
        "detectors": "detectgpt,log_prob",
        "filler": filler,
        "perturbations": perturbations,
        "precision": "float32",
    }
    texts = [*TEXTS, "a", None]
    expected = Scanner(scorer=scorer, **options).score(texts).to_pandas()
    pd.testing.assert_frame_equal(remote(server, **options).score(texts).to_pandas(), expected, atol=1e-3)


def test_a_429_is_retried_after_the_time_it_names(server):
    scanner = remote(server)
    server.faults = [(429, {"Retry-After": "1"}), (503, {})]
    started = time.monotonic()
    assert scanner.score(TEXTS[0])["status"].to_pylist() == ["ok"]
    assert time.monotonic() - started >= 1


def test_retries_are_bounded_and_the_key_is_in_no_message(server):
    scanner = remote(server)
    server.requests, server.faults = 0, [(500, {})] * 100
    with pytest.raises(CurvescanError, match="answered 500") as raised:
        scanner.score(TEXTS[0])
    assert server.requests == 7
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_a_rejected_text_gets_a_status_and_spares_its_neighbours(server):
    table = remote(server).score([TEXTS[0], "REJECT this text", TEXTS[1]])
    assert table["status"].to_pylist() == ["ok", "endpoint_rejected", "ok"]
    assert table["score_log_prob"].null_count == 1


def test_a_redirect_is_not_followed(server):
    server.faults = [(307, {"Location": server.url + "/completions"})]
    with pytest.raises(InputError, match="answered 307"):
        remote(server)
    assert server.requests == 1


def test_wrong_settings_are_refused_at_the_start(server, monkeypatch):
    with pytest.raises(InputError, match="rank needs the whole next-token distribution"):
        remote(server, detectors="log_prob,rank")
    with pytest.raises(InputError, match="404 for other"):
        remote(server, scorer="other")
    with pytest.raises(InputError, match="takes no key"):
        remote(server, endpoint=server.url + "?key=abc")
    server.faults = [(200, {})]
    with pytest.raises(InputError, match="does not echo"):
        remote(server)
    monkeypatch.setenv("CURVESCAN_API_KEY", "sk-wrong")
    with pytest.raises(InputError, match=r"401: check CURVESCAN_API_KEY\.$"):
        remote(server)
