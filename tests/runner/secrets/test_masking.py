"""What masking hides in a text, and what it leaves alone. Every secret here is made up."""

import base64
import html
import json
import os
import random
import string
from urllib.parse import quote, quote_plus

import pytest
from _pytest._io.saferepr import saferepr

from perfboard.runner.secrets import Secrets, masked

TOKEN = "sk_made_Zq81LmXw03RtYb57KcVn92HdGf64JpSa"
AWKWARD = "Wk3'\"é\\ /+&<Xr8€@Tz"
KEY = "-----BEGIN KEY-----\nQm9vdHNhbmRDYXRz91\nlinetwoofit\nZg==\n-----END KEY-----"
ENVIRONMENT = {
    "API_TOKEN": TOKEN,
    "PGPASSWORD": AWKWARD,
    "DEPLOY_KEY": KEY,
    "SMTP_PASS": "hunter2",
    "SHOP_DB": "postgresql://app:Vb7%40nQ4xLp2@db.example.org/shop",
    "DSN": "host=db user=app password=dsnPassw0rd9 dbname=warehouse",
    "PERFBOARD_SLACK_URL": "https://chat.example.org/api/v1/services/Hk29SbQm47XcWz",
    "APP_SECRET": "production-database-secret-x7f3k9q2",
    "POSTGRES_PASSWORD": "postgres",
    "ADMIN_PASSWORD": "benchmark",
    "TOKENIZER": "bert-base-uncased",
    "SORT_KEY": "created_at_2024",
    "MAX_TOKENS": "1000000000000",
    "GOOGLE_APPLICATION_CREDENTIALS": "/etc/shop/account.json",
    "OAUTH_TOKEN_URL": "https://login.example.org/oauth/token",
}


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(ENVIRONMENT))
    return Secrets.in_environment()


SPELLINGS = {
    "plain": str,
    "repr": lambda text: repr(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "id": lambda text: text.encode("unicode_escape").decode(),
    "json": lambda text: json.dumps(text)[1:-1],
    "repr of json": lambda text: repr(json.dumps(text))[2:-2],
    "url": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "html": html.escape,
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_secret_is_masked_however_it_is_spelled(secrets, spelling):
    for secret in TOKEN, AWKWARD, KEY, "hunter2", "Vb7@nQ4xLp2", "dsnPassw0rd9":
        text = f"sent ({SPELLINGS[spelling](secret)}) twice"
        assert (masked(text), secrets.mask_name(text)) == ("sent (***) twice", "sent (<secret>) twice"), secret


@pytest.mark.parametrize(("user", "expected"), [("a", "YT***"), ("ab", "YWI6***"), ("abc", "YWJjO***")])
def test_basic_authentication_keeps_only_the_user(user, expected):
    encoded = base64.b64encode(f"{user}:dsnPassw0rd9".encode()).decode()
    assert masked(encoded) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (saferepr(TOKEN, 30), "'***...***'"),
        (saferepr({"auth": TOKEN}, 30), "{'auth': 'sk_...***'}"),
        (saferepr(f"Bearer {TOKEN}", 30), "'Bearer ***...***'"),
        (saferepr(ENVIRONMENT["APP_SECRET"], 30), "'***...***'"),
        (f"E  - {TOKEN[:20]}#{TOKEN[21:]}", "E  - ***#***"),
        ("\x1b[33mhunt\x1b[39;49;00m\x1b[33mer2\x1b[0m", "***"),
        (f"E  + {TOKEN[-10:]}", "E  + ***"),
        ("E  + Qm9vdHNhbmRDYXRz91\nE  + linetwoofit\nE  - other", "E  + ***\nE  + ***\nE  - other"),
        ("with url: /api/v1/services/Hk29SbQm47XcWz (refused)", "with url: /*** (refused)"),
        ("logged in with benchmark, as benchmarks do", "logged in with ***, as benchmarks do"),
    ],
)
def test_a_piece_of_a_secret_is_masked(text, expected):
    assert masked(text) == expected


def test_no_shortening_of_a_random_token_leaves_more_than_three_characters_in_a_row():
    chance = random.Random(0)
    for alphabet in string.ascii_letters + string.digits + "+/", "0123456789abcdef", string.ascii_lowercase:
        for size in range(14, 50):
            os.environ["API_TOKEN"] = token = "".join(chance.choices(alphabet, k=48))
            left = masked(saferepr(token, size))
            assert not [at for at in range(45) if token[at : at + 4] in left], (token, left)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("redis://:un%2Fknown@cache:6379/0 and x@y", "redis://***@cache:6379/0 and x@y"),
        ("mysql://me:un@known@db/shop", "mysql://***@db/shop"),
        ("mysql://me:un/known@db/shop", "mysql://***@db/shop"),
        ("https://9fK2mQ7xB4nW8c@git.example.org/a", "https://***@git.example.org/a"),
        ("host=db password=un&known port=1", "host=db password=*** port=1"),
        ("host=db password='un\\' known' port=1", "host=db password='***' port=1"),
        ("Server=db;Password=un known;Database=shop", "Server=db;Password=***;Database=shop"),
        ("DRIVER=x;PWD={un;known};UID=me", "DRIVER=x;PWD=***;UID=me"),
        ("db/shop?password=unknown&ssl=1", "db/shop?password=***&ssl=1"),
        ("dsn = 'user=me password=unknown'", "dsn = 'user=me password=***'"),
        ('{"password": "unknown", "user": "me"}', '{"password": "***", "user": "me"}'),
        ("/a?access_token=9fK2mQ7xB4nW8c&page=2", "/a?access_token=***&page=2"),
        ("'Authorization': 'Basic bWU6dW5rbm93bg=='", "'Authorization': 'Basic ***'"),
        ("host = db password = un4known9 port = 1", "host = db password = *** port = 1"),
        ("X-Api-Key: un4known9\nload --token un4known9 -v", "X-Api-Key: ***\nload --token *** -v"),
        ("me:un4known9@tcp(db:3306)/shop", "me:***@tcp(db:3306)/shop"),
        ("me/un4known9@db:1521/shop", "me/***@db:1521/shop"),
        ("test[password=unknown]", "test[password=***]"),
        (f"-----BEGIN PRIVATE KEY-----\n{'Ab1+' * 9}\n-----END", "-----BEGIN PRIVATE KEY-----***-----END"),
    ],
)
def test_an_unknown_credential_is_masked_by_its_form(secrets, text, expected):
    assert masked(text) == masked(expected) == expected
    name = secrets.mask_name(text)
    assert "known" not in name and "<secret>" in name and secrets.mask_name(name) == name


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://db.example.org/shop host=db user=app dbname=warehouse",
        "test_query[postgres-production-database-bert-base-uncased]",
        "benchmarks/test_a.py::test_sort[created_at_2024-1000000000000](benchmark)",
        "/etc/shop/account.json https://login.example.org/oauth/token https://chat.example.org/api/v1/services/list",
        "ssh://git@example.org/a.git http://localhost:8080/users/me@example.org http://[::1]:80/@me",
        "[\"http://a:80\",\"me@example.org\"] ('http://a:80','me@example.org')",
        "connect(user=user, password=password)\n    password=self.password,\n    password=os.environ['P']",
        'f"postgresql://{user}:{password}@{host}" f"password={password}" "password=" + word + "&"',
        "test_login[use_password=True-64] PWD=/home/me -----BEGIN KEY----- Basic understanding",
        "%token = stablehlo.after_all : !stablehlo.token\n%v = load <8 x float>, ptr %p ; x[0, ...] token=%after.12",
        "Running production... done",
        "password = b64decode(given)\ntoken = next_token\nwrong password for user1234, token: expired",
        "example.org/models/gpt2large@sha256:12ab %id = call token @llvm.coro.id(i32 0)",
    ],
)
def test_innocent_text_stays(secrets, text):
    assert secrets.mask_text(text) == secrets.mask_name(text) == text


def test_parameters_keep_their_shape(secrets):
    given = {
        "n": 3,
        "db": "benchmark-large",
        "token": "hello",
        "login": ["app", "benchmark"],
        "api_key": "9fK2mQ7xB4nW8c",
        "to": {"password": "x", TOKEN: [1.5, TOKEN], KEY: None},
    }
    expected = {
        "login": ["app", "<secret>"],
        "api_key": "<secret>",
        "to": {"password": "<secret>", "<secret>#1": [1.5, "<secret>"], "<secret>#2": None},
    }
    assert secrets.mask_parameters(given) == given | expected


def test_a_name_is_the_same_whether_or_not_its_maker_knew_the_withheld_secrets(secrets):
    name = f"test[{ENVIRONMENT['PERFBOARD_SLACK_URL']}-{TOKEN}]"
    expected = "test[https://chat.example.org/<PERFBOARD_SLACK_URL>-<secret>]"
    assert secrets.mask_name(Secrets(secrets.shared).mask_name(name)) == secrets.mask_name(name) == expected
    assert secrets.mask_name(expected) == expected


@pytest.mark.parametrize(
    "unit", ["://a:", "a:", "a/a@", "password=", "password={", 'password="', "token ", "...", "Basic ", TOKEN[:12]]
)
def test_a_long_repetitive_text_is_masked(unit):
    """With quadratic work, this would take minutes."""
    assert masked(f"x://{unit * (300_000 // len(unit))}\n\n{TOKEN} end").endswith("\n\n*** end")
