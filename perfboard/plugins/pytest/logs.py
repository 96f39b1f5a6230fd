"""The log of a failed benchmark: its traceback, and what it printed."""

import pytest

from perfboard.runner.secrets import Secrets

MAX_PART = 20_000  # characters, of the traceback and of each stream


def log_of(report: pytest.TestReport, secrets: Secrets) -> str:
    parts = [report.longreprtext, *(f"---- {title} ----\n{text}" for title, text in report.sections)]
    return "\n\n".join(_shortened(secrets.mask_log(part.rstrip())) for part in parts if part.strip())


def _shortened(text: str) -> str:
    if len(text) <= MAX_PART:
        return text
    return f"{text[: MAX_PART // 2]}\n[{len(text) - MAX_PART} characters left out]\n{text[-MAX_PART // 2 :]}"
