"""Tokens, signing in, and keeping projects apart: in the API, on pages and in callbacks."""

import json
import re
from pathlib import Path

import pytest

from perfboard.errors import PerfboardError
from perfboard.results import Machine
from perfboard.store.tokens import session_key_of
from tests.made import exact, result, run, sha
from tests.server.support import ACCEPT, API, bearer, regressing, upload
from tests.ui.support import showing

CALLBACK = "/_dash-update-component"


@pytest.fixture
def secrets(store):
    store.add_all([*regressing("p", "hidden_bench"), *regressing("q")])
    return {(name, writes): store.tokens().create(name, writes)[1] for name in "pq" for writes in (False, True)}


def attempts(client, **options):
    """The statuses of four ways to read project p, and of three to write to it."""
    reads = [client.get(path, **options) for path in (f"{API}/alerts?project=p", "/runs", "/compare.csv")]
    reads.append(client.post(CALLBACK, json=showing("/"), **options))
    writes = [
        client.post(CALLBACK, json=ACCEPT, **options),
        client.post(f"{API}/alerts/1/triage?project=p", json={"note": "seen"}, **options),
        upload(client, run(None, result(exact(1))), **options),
    ]
    return {answer.status_code for answer in reads}, {answer.status_code for answer in writes}


def test_what_each_token_may_do(client_of, store, secrets):
    client = client_of("0.0.0.0")
    assert attempts(client) == attempts(client, headers=bearer("pfb_guess")) == ({401}, {401})
    assert attempts(client, headers=bearer(secrets["q", True])) == ({403}, {403})
    assert attempts(client, headers=bearer(secrets["p", False])) == ({200}, {403})
    assert (len(store.runs("p")), store.alerts("p").alerts()[0].triage) == (2, ())
    assert attempts(client, headers=bearer(secrets["p", True])) == ({200}, {200, 201})
    assert [entry.note for entry in store.alerts("p").alerts()[0].triage] == ["meant", "seen"]
    for token in store.tokens().all():
        store.tokens().revoke(token.id)
    assert attempts(client, headers=bearer(secrets["p", True])) == attempts(client) == ({401}, {401})
    assert client.get(f"{API}/health").status_code == 200
    with pytest.raises(PerfboardError, match=r"no token in force.*--read-only"):
        client_of("0.0.0.0", triage=True)


def test_the_modes_of_a_server(client_of, store):
    store.add_all(regressing())
    local = client_of()
    assert attempts(local) == ({200}, {200, 201})
    assert attempts(local, headers={"Origin": "http://other.test"}) == ({403}, {403})
    assert attempts(local, headers={"Host": "other.test"}) == ({403}, {403})
    assert attempts(client_of(names=["perf.test"])) == ({200}, {401})
    secret = store.tokens().create("p", True)[1]
    assert attempts(local) == ({401}, {401})
    assert attempts(client_of(public=True)) == ({200}, {401})
    assert attempts(client_of(read_only=True), headers=bearer(secret)) == ({200}, {403})


def test_a_token_finds_nothing_of_another_project_by_its_numbers(client_of, store, secrets):
    store.add(theirs := run(1, result(exact(2), name="hidden_bench"), machine=Machine("hidden CPU", 1, "", "")))
    client, headers, series = client_of(), bearer(secrets["q", True]), store.series("p").index[0]
    sides = f"base={sha(0)}&head={sha(1)}"
    for path in f"/runs/{theirs.id}", f"/series/{series}", f"/compare?base={theirs.id}&head=main":
        assert client.get(API + path, headers=headers).status_code == 404
    assert [listed["name"] for listed in client.get(f"{API}/projects", headers=headers).json["projects"]] == ["q"]
    pages = f"/history?series={series}", f"/run?id={theirs.id}", f"/why?{sides}&series={series}", "/runs", "/series"
    for page in (
        *pages,
        f"/compare?{sides}&head_machine=2",
        f"/history?series=3&with={series}&of={series}&commit={sha(1)}",
    ):
        answer = client.post(f"/p/q{CALLBACK}", json=showing(f"/p/q{page}"), headers=headers)
        assert answer.status_code == 200 and not re.search("hidden[_ ](bench|CPU)|went wrong", answer.text), page
        assert all(
            href.startswith("/p/q/") for href in re.findall(r'"href":"([^"]+)', answer.text.replace("\\u002f", "/"))
        )
    client.post(f"/p/q{CALLBACK}", json=ACCEPT, headers=headers)
    assert [len(a.triage) for name in "pq" for a in store.alerts(name).alerts()] == [0, 1]
    assert client.get("/", headers=headers).location == "/p/q/"
    refused = client.post(CALLBACK, json=showing("/"), headers=headers)
    assert "perfboard" in refused.headers["WWW-Authenticate"]  # on which an open page reloads
    assert client.get("/alert?id=1", headers=headers).status_code == 403
    assert client.get("/p/absent/", headers=headers).status_code == 403


def test_signing_in_and_out(client_of, store, secrets):
    client = client_of(prefix="/perf")

    def sign_in(secret, wanted="", **options):
        return client.post("/perf/sign-in", data={"token": secret, "next": wanted}, **options)

    wrong = sign_in("pfb_wrong", '"><b>')
    assert (wrong.status_code, "pfb_wrong" in wrong.text, '"><b>' in wrong.text) == (401, False, False)
    assert sign_in(secrets["p", True], headers={"Origin": "http://other.test"}).status_code == 403
    assert 'value="/perf/alert?id=1"' in client.get("/perf/alert?id=1").text
    for wanted in "//other.test", "http://other.test/perf/", "/perf/\\other.test", "/perf/p/q/":
        assert sign_in(secrets["p", False], wanted).location == "/perf/"
    done = sign_in(f" {secrets['q', True]}\n", "/perf/p/q/alert?id=1", headers={"Origin": "https://localhost"})
    assert done.location == "/perf/p/q/alert?id=1"
    assert {"Secure", "HttpOnly", "SameSite=Lax", "Path=/perf"} <= set(done.headers["Set-Cookie"].split("; "))
    assert "pfb_" not in done.headers["Set-Cookie"]
    listed = client.get(f"/perf{API}/projects").json["projects"]
    assert [(project["name"], project["writable"]) for project in listed] == [("p", False), ("q", True)]
    client.post("/perf/sign-out")
    assert client.get("/perf/projects").status_code == 401


def test_a_project_with_an_awkward_name_has_a_dashboard(client_of, store):
    client, name = client_of(), "../<b>é & ~41 50%"
    upload(client, regressing(name)[0])
    (listed,) = client.get(f"{API}/projects").json["projects"]
    assert client.get("/").location == listed["dashboard"]
    assert name in json.dumps(client.get(f"{listed['dashboard']}_dash-layout").json, ensure_ascii=False)
    assert "<b>" not in client.get("/projects").text


def test_the_commands(perfboard):
    secret = perfboard("token", "create", "--project=shop", "--write", "--name=nightly").stdout.strip()
    other = json.loads(perfboard("token", "create", "--format=json").stdout)
    assert (other["id"], other["project"], other["scope"]) == (2, "default", "read")
    stored = b"".join(path.read_bytes() for path in Path(".perfboard").iterdir())
    assert secret.encode() not in stored and session_key_of(secret).encode() not in stored
    perfboard("token", "revoke", secret)
    assert secret not in perfboard("token", "revoke", secret, status=2).output
    perfboard("token", "revoke", "2", "--forget")
    assert re.fullmatch(
        r"1 +shop +write +nightly( +[\d-]{10}){2} *", perfboard("token", "list").stdout.splitlines()[-1]
    )
