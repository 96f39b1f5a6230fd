"""A server without tokens does not take a proxy's visitors for the local user."""

import pytest
import requests

from tests.server.support import API, bearer, regressing, serving
from tests.server.test_tokens import attempts

HEADERS = "Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "Via", "CF-Connecting-IP"
FORWARDED = {"headers": {"X-Forwarded-For": "127.0.0.1"}}
SIGNS = [
    *({"headers": {name: ""}} for name in HEADERS),
    {"environ_overrides": {"SERVER_PROTOCOL": "HTTP/1.0"}},
    {"environ_overrides": {"REMOTE_ADDR": "192.0.2.1"}},
]


@pytest.fixture(autouse=True)
def runs(store):
    store.add_all(regressing())


def test_a_proxy_that_the_server_was_not_told_of_gets_nothing_without_a_token(client_of, store):
    client = client_of()
    for sign in SIGNS:
        assert attempts(client, **sign) == ({401}, {401}), sign
    assert "behind a proxy" in client.get(f"{API}/runs", **FORWARDED).text
    assert (len(store.runs("p")), store.alerts("p").alerts()[0].triage) == (2, ())
    assert attempts(client) == ({200}, {200, 201})
    headers = FORWARDED["headers"] | bearer(store.tokens().create("p", True)[1])
    assert attempts(client, headers=headers) == ({200}, {200, 201})


@pytest.mark.parametrize(
    ("options", "writes"),
    [({"names": ["perf.test"]}, {401}), ({"public": True}, {401}), ({"triage": True}, {200, 401})],
)
def test_a_server_that_is_meant_for_a_proxy_lets_it_read(client_of, options, writes):
    assert attempts(client_of(**options), **FORWARDED) == ({200}, writes)


def test_nobody_under_a_prefix_is_the_local_user(client_of):
    assert attempts(client_of(prefix="/perf")) == ({200}, {401})


def test_the_headers_of_a_proxy_pass_through_waitress(store, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with serving(store, tmp_path) as url:
        statuses = [requests.get(f"{url}api/v1/runs", timeout=60, **sign).status_code for sign in ({}, FORWARDED)]
    assert statuses == [200, 401]
