"""Signing in and triaging through a reverse proxy, under a path prefix."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.server.support import regressing, serving
from tests.ui.browser.support import settled

pytestmark = pytest.mark.browser
PREFIX = "/tools/perf"


@pytest.fixture
def proxied(store, tmp_path):
    """The proxy takes the prefix off, gives its own Host, and answers nothing outside the prefix."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{PREFIX}/"):
                return self.send_error(404)
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            behind = http.client.HTTPConnection(urlsplit(url).netloc)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            behind.request(self.command, self.path.removeprefix(PREFIX), body, headers)
            answer = behind.getresponse()
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.read())
            return behind.close()

        do_GET = do_POST = forward

    with (
        serving(store, tmp_path, names=["127.0.0.1"], prefix=PREFIX) as url,
        ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}{PREFIX}"
        proxy.shutdown()


def test_a_reader_signs_in_again_to_triage(page, store, proxied):
    store.add_all(regressing("q"))
    reader, writer = (store.tokens().create("q", writes)[1] for writes in (False, True))

    def sign_in(secret):
        page.get_by_label("Token").fill(secret)
        page.get_by_role("button", name="Sign in").click()

    page.goto(f"{proxied}/")
    sign_in(reader)
    page.locator("a.title").click()
    settled(page, "commit 1")
    page.locator("main").get_by_role("link", name="Sign in").click()
    sign_in(writer)
    page.get_by_role("button", name="Accept", exact=True).click()
    expect(page.locator("#triage-outcome")).to_contain_text("Saved")
    assert (page.url, store.alerts("q").alerts()[0].state) == (f"{proxied}/p/q/alert?id=1", "accepted")
