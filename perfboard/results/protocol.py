"""Defines the constants of the HTTP API that both the server and its clients need."""

API = "/api/v1"
MAX_UPLOAD = 64 << 20  # bytes as sent; unzipped, a run file has its own limit
MAX_COMMITS = 50  # in one request for a baseline; proxies refuse an address of some KB
OTHER_PROJECT = "other-project"  # an error's code: the token is good, but not for this project
