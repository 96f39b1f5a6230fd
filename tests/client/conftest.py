from tests.server.conftest import perfboard, served, store  # noqa: F401
