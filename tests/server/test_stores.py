"""The server on PostgreSQL, and with the tokens of a stored database."""

import sqlite3
from contextlib import closing

import pytest

from perfboard.store import ResultStore
from perfboard.store.tokens import session_key_of
from tests.made import sha
from tests.paths import FORMATS
from tests.postgres import PASSWORD
from tests.server.support import API, bearer, regressing, upload


@pytest.fixture
def store(postgres):
    url = postgres.new_database().replace("//admin@", f"//guarded:{PASSWORD}@")
    with ResultStore(url) as store:
        yield store


def test_it_serves_postgresql_and_tells_nobody_the_password(client_of, store, postgres, caplog):
    headers, runs = bearer(store.tokens().create("p", True)[1]), regressing()
    client = client_of("0.0.0.0")
    assert [upload(client, run, headers=headers).status_code for run in (*runs, runs[0])] == [201, 201, 200]
    assert client.post(f"{API}/alerts/1/triage", json={"state": "fixed"}, headers=headers).json["state"] == "fixed"
    for path in "/runs", "/series/1", "/alerts/1", f"/baseline?commit={sha(1)}", f"/compare?base={sha(0)}&head=main":
        assert client.get(API + path, headers=headers).status_code == 200

    database = store._database.engine.url.database
    postgres.execute(f"ALTER DATABASE {database} SET default_transaction_read_only = on")
    postgres.execute(f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{database}'")
    refused = upload(client, regressing()[0], headers=headers)
    assert (refused.status_code, "read-only" in refused.json["error"]) == (503, True)
    assert "read-only" in caplog.text and PASSWORD not in refused.text + caplog.text


def test_a_token_of_schema_6_still_holds(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((FORMATS / "store-0006.sql").read_text(encoding="utf-8"))
    with ResultStore(tmp_path / "old.db") as store:
        (token,) = store.tokens().find_active([session_key_of("pfb_sample")])
    assert (token.project, token.writes, token.name) == ("p", True, "nightly")
