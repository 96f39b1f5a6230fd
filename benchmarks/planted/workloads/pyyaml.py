"""Writes YAML and reads it again, in pure Python."""

import yaml

DATA = {f"job{k}": {"steps": [{"run": "make test", "retries": k}, "done"], "timeout": 1.5} for k in range(15)}


def run() -> object:
    return yaml.safe_load(yaml.safe_dump(DATA))
