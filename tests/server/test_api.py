"""The JSON API, its description and its limits."""

import dataclasses
import gzip
import json
import re
import socket
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import jsonschema
import pytest
import sqlalchemy as sa

from perfboard.results.protocol import MAX_UPLOAD
from perfboard.results.runfile import encode_run, from_document
from perfboard.server.api import runs
from tests.made import commit, exact, result, run, sha
from tests.server.support import API, regressing, upload


def test_every_route_is_described_and_answers_as_described(client_of, store):
    client, (first, second) = client_of(), regressing()
    described = client.get(f"{API}/openapi.json").json
    upload(client, first)
    answers = {
        ("post", "/runs"): upload(client, second),
        ("get", "/health"): client.get(f"{API}/health"),
        ("get", "/projects"): client.get(f"{API}/projects"),
        ("get", "/runs"): client.get(f"{API}/runs?branch=main&limit=1"),
        ("get", "/runs/{id}"): client.get(f"{API}/runs/{first.id}"),
        ("get", "/baseline"): client.get(f"{API}/baseline?commit={sha(1)[:8]}"),
        ("get", "/series"): client.get(f"{API}/series?metric=disp*"),
        ("get", "/series/{id}"): client.get(f"{API}/series/1"),
        ("get", "/compare"): client.get(f"{API}/compare?base={sha(0)}&head=main"),
        ("get", "/alerts"): client.get(f"{API}/alerts"),
        ("get", "/alerts/{id}"): client.get(f"{API}/alerts/1"),
        ("post", "/alerts/{id}/triage"): client.post(f"{API}/alerts/1/triage", json={"state": "accepted"}),
    }
    rules = [rule for rule in client.application.url_map.iter_rules() if rule.rule.startswith(API)]
    served = {(m.lower(), re.sub(r"<(\w+)>", r"{\1}", r.rule)) for r in rules for m in r.methods & {"GET", "POST"}}
    operations = {(method, path): it for path, item in described["paths"].items() for method, it in item.items()}
    assert served - {("get", f"{API}/openapi.json")} == set(operations) == {(m, API + path) for m, path in answers}
    assert set(re.findall(r'"#/components/schemas/([^"]+)', json.dumps(described))) <= set(
        described["components"]["schemas"]
    )
    for (method, path), answer in answers.items():
        assert answer.status_code in (200, 201), answer.text
        schema = operations[method, API + path]["responses"][str(answer.status_code)]["content"]["application/json"]
        jsonschema.Draft202012Validator(schema["schema"] | {"components": described["components"]}).validate(
            answer.json
        )

    said = {path: answer.json for (method, path), answer in answers.items() if method == "get"}
    assert answers["post", "/runs"].json["open_alerts"] == 1
    assert (said["/runs"]["total"], [listed["id"] for listed in said["/runs"]["runs"]]) == (2, [second.id])
    assert from_document(said["/runs/{id}"], "") == first
    assert [series["metric"] for series in said["/series"]["series"]] == ["dispatches"]
    assert [point["value"] for point in said["/series/{id}"]["points"]] == [1, 2]
    assert said["/compare"]["counts"]["worse"] == 1
    assert [alert["commit"]["sha"] for alert in said["/alerts"]["alerts"]] == [sha(1)]
    assert client.get(f"{API}/alerts").json["total"] == 0
    assert client.get(f"{API}/alerts?state=accepted").json["total"] == 1


def test_a_run_sent_twice_changes_nothing_and_another_with_its_id_is_refused(client_of, store):
    client, (first, second) = client_of(), regressing()
    statuses = [upload(client, made).status_code for made in (first, second, second)]
    assert store.alerts("p").alerts()[0].commit == sha(1)  # with no request that reads
    plain = client.post(f"{API}/runs", data=encode_run(first, False).decode().encode("utf-16"))
    other = upload(client, dataclasses.replace(second, id=first.id))
    assert [*statuses, plain.status_code, other.status_code] == [201, 201, 200, 200, 409]
    assert sorted(store.run_ids()) == sorted([first.id, second.id])


def test_shards_merge_and_a_baseline_falls_back_to_an_ancestor(client_of):
    client = client_of()
    for number, values in enumerate([(1, 1), (1, 2)]):
        for shard, value in enumerate(values, 1):
            upload(client, run(number, result(exact(value), name=f"b{shard}"), scope=(".", f"--shard={shard}/2")))
    upload(client, run(3, result(exact(9), name="b1"), dirty=True, ancestors=(commit(2),)))
    (alert,) = client.get(f"{API}/alerts?state=all").json["alerts"]
    assert [(finding["kind"], finding["benchmark"]) for finding in alert["findings"]] == [("step", "b2")]
    baseline = client.get(f"{API}/baseline?commit={sha(3)}").json
    assert (baseline["commit"], baseline["distance"]) == (sha(1), 2)
    assert [shard["run"]["results"][0]["benchmark"] for shard in baseline["runs"]] == ["b1", "b2"]
    assert client.get(f"{API}/baseline?commit={sha(1)}&variant=other").json["runs"] == []


def test_a_decision_covers_only_the_alert_that_its_author_saw(client_of):
    client = client_of()

    def measured(*values):
        for number, value in enumerate(values):
            upload(client, run(number, result(exact(1 + number)), result(exact(value), name="other")))
        return client.get(f"{API}/alerts/1").json

    def accept(alert):
        return client.post(f"{API}/alerts/1/triage", json={"state": "accepted", "fingerprint": alert["fingerprint"]})

    seen = measured(1, 1)
    assert accept(seen).json["state"] == "accepted"
    grown = measured(1, 100)
    assert (grown["state"], [finding["uncovered"] for finding in grown["findings"]]) == ("open", [True, False])
    assert (accept(seen).status_code, accept(grown).json["state"]) == (409, "accepted")


def test_bad_requests_are_refused_in_json(client_of, store, monkeypatch):
    client, good = client_of(), encode_run(run(0, result(exact(1), name='\\"' + "[" * 99 + "\\")), False)
    monkeypatch.setattr(runs, "MAX_BYTES", 2 << 20)
    bodies = {
        b"[" * 1_000_000: (400, "nested"),
        b'{"a\\\\":' * 65 + b"1" + b"}" * 65: (400, "nested"),
        gzip.compress(b" " * (3 << 20), 1): (413, "when unzipped"),
        gzip.compress(b"[" + b"{}," * 600_000 + b"{}]"): (413, "too much to read"),
        gzip.compress(good)[:-9]: (400, "cut short"),
        b"": (400, "not valid JSON"),
        b"\xff\xff\xff": (400, "not JSON"),
        good.replace(b'"version": 1', b'"version": 2', 1): (400, "newer perfboard"),
        good.replace(b'"value": 1.0', b'"value": NaN'): (400, "the body: run"),
    }
    for body, (status, words) in bodies.items():
        answer = client.post(f"{API}/runs", data=body)
        assert (answer.status_code, words in answer.json["error"]) == (status, True), answer.json
    assert store.run_ids() == []
    assert client.post(f"{API}/runs", data=good).status_code == 201  # brackets in text are no nesting
    paths = {"/series?limit=x": 400, "/series?metrc=a": 400, "/compare": 400, "/nothing": 404, "/alerts/9": 404}
    paths |= {f"/series/{10**30}": 404, "/runs?project=none": 404, "/alerts/1/triage": 405}
    assert {path: (a := client.get(API + path)).json["code"] and a.status_code for path in paths} == paths
    for body, status in (b"[" * 100, 400), (b" " * (2 << 20), 413), (b'{"output": "x"}', 400):
        assert client.post("/_dash-update-component", data=body).status_code == status


@pytest.mark.parametrize(
    ("path", "header", "body"),
    [
        (f"{API}/runs", f"Content-Length: {MAX_UPLOAD + 1}", b""),
        ("/_dash-update-component", "Transfer-Encoding: chunked", b"100001\r\n" + b" " * 0x100001 + b"\r\n0\r\n\r\n"),
    ],
    ids=["before the body", "chunked"],
)
def test_a_real_server_refuses_what_is_too_large(served, path, header, body):
    with socket.create_connection(("127.0.0.1", urlsplit(served).port), timeout=60) as connection:
        connection.sendall(f"POST /perf{path} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n".encode() + body)
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(("pragma", "words"), [("query_only = 1", "readonly"), ("max_page_count = 1", "full")])
def test_a_store_that_cannot_be_written_acknowledges_nothing(client_of, store, pragma, words):
    client = client_of()
    sa.event.listen(
        store._database.engine, "checkout", lambda connection, *rest: connection.execute(f"PRAGMA {pragma}")
    )
    answer = upload(client, run(0, *(result(exact(1), name=f"b{n}") for n in range(300))))
    assert (answer.status_code, answer.headers["Retry-After"], store.run_ids()) == (503, "5", [])
    assert words in answer.json["error"]


def test_a_store_that_a_newer_release_has_migrated_is_not_written(client_of, store):
    client = client_of()
    with closing(sqlite3.connect(store.name)) as connection, connection:
        connection.execute("UPDATE perfboard_schema SET version_num = '9999'")
    assert "newer perfboard" in upload(client, regressing()[0]).json["error"]
    health = client.get(f"{API}/health")
    assert (health.status_code, store.name in health.text, store.run_ids()) == (503, False, [])


def test_the_published_schemas_keep_their_names_whatever_the_classes_are_called(client_of):
    schemas = client_of().get(f"{API}/openapi.json").json["components"]["schemas"]
    released = """
        Alert Alerts Baseline Better Candidate Certainty Commit Comparison Decision Error Finding Health History Kind
        Machine Metric Outcome Paired Point Project Projects Ratio Result Row Run RunFile RunSummary Runs Series
        SeriesList Side State Status Triage Uploaded Verdict
    """
    assert [schema["title"] for schema in schemas.values()] == list(schemas)
    assert set(schemas) >= {*released.split(), "Blame", "Culprit", "Explanation", "Hunk", "Why"}
    strings = {"type": "array", "items": {"type": "string"}}
    stored_scope = {"title": "Scope", "anyOf": [strings, {"type": "null"}], "default": None}
    assert schemas["Run"]["properties"]["scope"] == stored_scope
