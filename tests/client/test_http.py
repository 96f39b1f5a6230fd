"""The HTTP client and its retry rule, against servers of the test's own."""

import base64
import contextlib
import gzip
import shutil
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import requests.certs

from perfboard.client import http
from perfboard.client.http import HttpError, HttpResponse, RetryPolicy, with_retries


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        status, headers, body = self.server.answer
        self.send_response_only(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def serving(tls=None):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests, server.answer = [], (200, {}, b"{}")
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with serving() as started:
        yield started


@pytest.fixture
def waits(monkeypatch):
    """The seconds that were slept, without jitter, on a clock that stands at 0."""
    slept = []
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=slept.append, time=lambda: 0.0))
    monkeypatch.setattr(http, "random", SimpleNamespace(uniform=max))
    return slept


def get(url, headers=None, max_bytes=1000):
    return http.send("GET", url, headers=headers or {}, timeout=30, max_bytes=max_bytes)


def test_netrc_neither_adds_a_password_nor_replaces_a_token(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password hunter2\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    get(server.url)
    get(server.url, {"Authorization": "Bearer token"})
    assert [headers["Authorization"] for _, headers in server.requests] == [None, "Bearer token"]


@pytest.mark.parametrize(("given", "sent"), [("me", "me:"), ("me:%E2%82%AC%40", "me:€@")])
def test_credentials_in_an_address_become_basic_authentication(server, given, sent):
    get(server.url.replace("//", f"//{given}@"))
    assert server.requests[0][1]["Authorization"] == f"Basic {base64.b64encode(sent.encode()).decode()}"


@pytest.mark.parametrize("location", ["/elsewhere", "//[broken"])
def test_a_redirect_is_returned_and_not_followed(server, location):
    server.answer = 307, {"Location": location}, b""
    assert (get(server.url).status, len(server.requests)) == (307, 1)


def test_the_size_limit_counts_unzipped_bytes(server):
    server.answer = 200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 1_000_000)
    assert get(server.url, max_bytes=100).body == b"x" * 100


def test_a_body_that_is_cut_short_matters_only_if_it_is_wanted(server):
    server.answer = 200, {"Content-Length": "100"}, b"{"
    assert get(server.url, max_bytes=0).status == 200
    with pytest.raises(HttpError, match=r"^the connection broke off$") as raised:
        get(server.url)
    assert raised.value.is_temporary


def test_the_environments_proxy_is_used_and_no_error_shows_its_password(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    with serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        get(f"{server.url}/page")
        assert ([path for path, _ in proxy.requests], server.requests) == ([f"{server.url}/page"], [])
    monkeypatch.setenv("http_proxy", "http://me:hunter2@127.0.0.1:port")
    with pytest.raises(HttpError, match=r"^its address, or that of the proxy, is not valid$"):
        get(server.url)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_an_authority_is_trusted_if_the_system_or_requests_knows_it(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "-x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", "req", *options.split(), "-out", certificate, "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setenv("no_proxy", "*")
    for variable in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
        monkeypatch.delenv(variable, raising=False)
    with serving(tls) as server:
        with pytest.raises(HttpError, match=r"^the secure connection failed \(self.signed certificate\)$"):
            get(server.url)
        for variable in "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE":
            with monkeypatch.context() as patch:
                patch.setenv(variable, str(certificate))
                assert get(server.url).status == 200
                with pytest.raises(HttpError, match=r"failed \(the certificate is for another host\)$"):
                    get(server.url.replace("127.0.0.1", "localhost"))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())  # a named bundle replaces the system's list
        with pytest.raises(HttpError, match=r"self.signed certificate"):
            get(server.url)


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), (" 1.5", 1.5), ("Thu, 01 Jan 1970 00:01:00 GMT", 60), ("soon", 0), ("-3", 0)]
)
def test_retry_after_is_a_number_or_a_date(waits, header, seconds):
    assert HttpResponse(429, {"Retry-After": header}, b"").retry_after == seconds


@pytest.mark.parametrize(
    ("failure", "policy", "expected_waits", "message"),
    [
        ((503, True), RetryPolicy(8, 60), [1, 2, 4, 8, 16, 32, 60, 60], "failed, in 9 tries"),
        ((503, True), RetryPolicy(0, 60), [], "failed"),
        ((404, False), RetryPolicy(8, 60), [], "failed"),
        ((503, True, 3), RetryPolicy(3, 60), [3, 3, 4], "failed, in 4 tries"),
        ((429, True, 61), RetryPolicy(3, 60), [], "failed, and another 61 s is too long to wait"),
        ((403, True, 10, True), RetryPolicy(8, 60, 69), [10, 20], "failed, and another 40 s is too long to wait"),
        ((0, True), RetryPolicy(1, 60, is_idempotent=False), [], "failed"),
        ((502, True), RetryPolicy(1, 60, is_idempotent=False), [], "failed"),
        ((429, True, 5), RetryPolicy(1, 60, is_idempotent=False), [5], "failed, in 2 tries"),
    ],
)
def test_the_retry_rule(waits, failure, policy, expected_waits, message):
    def fail():
        raise HttpError("failed", *failure)

    with pytest.raises(HttpError) as raised:
        with_retries(fail, policy)
    assert (waits, str(raised.value)) == (expected_waits, message)


def test_requests_is_not_imported_until_a_request_is_sent():
    code = "import sys, perfboard.client.server, perfboard.report.github.api; sys.exit('requests' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
