"""Thresholds, aliases and retired benchmarks, as pyproject.toml gives them."""

import pytest

from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.policy import accepts

THRESHOLD = "[[tool.perfboard.thresholds]]\n"


@pytest.fixture
def policy(tmp_path):
    def read(text):
        (tmp_path / "pyproject.toml").write_text(text)
        return load_config(tmp_path).policy

    return read


def test_a_later_threshold_outranks_an_earlier_setting_by_setting(policy):
    found = policy(
        f'{THRESHOLD}least_change = "10%"\ntolerance = "1.5 %"\n'
        f'{THRESHOLD}benchmark = "io/*.py::test[big]"\nmetric = "vector_factor"\ntolerance = 2\ngates = false'
    )
    general = {"least_change": 0.1, "tolerance": 0, "relative_tolerance": 0.015}
    assert found.limits("io/a.py::test[b]", "vector_factor") == general
    assert found.limits("io/a.py::test[big]", "vector_factors") == general
    special = {"least_change": 0.1, "tolerance": 2, "relative_tolerance": 0, "gates": False}
    assert found.limits("io/a.py::test[big]", "vector_factor[x]") == special


def test_aliases_rename_folders_modules_and_functions_in_turn(policy):
    found = policy('[tool.perfboard.aliases]\n"old" = "new"\n"new/a.py::f" = "g"\n"b" = "b/inner"')
    names = "old/a.py::f[1]", "old/a.py::ff", "older/a.py::f", "b/x.py::f", "b/inner/x.py::f"
    assert list(map(found.current_name, names)) == ["g[1]", "new/a.py::ff", "older/a.py::f", *[names[-1]] * 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{THRESHOLD}least_change = 10", 'threshold 1: least_change must be a percentage in quotes, such as "10%"'),
        (f"{THRESHOLD}gates = true\n{THRESHOLD}tolerance = -1", "threshold 2: tolerance must be a number that is not"),
        (f"{THRESHOLD}tolerance = nan", "tolerance must be"),
        (f"{THRESHOLD}tolerance = true", "tolerance must be"),
        (f'{THRESHOLD}gates = "no"', "gates must be true or false"),
        (f"{THRESHOLD}benchmark = []\ngates = true", "benchmark must be a pattern"),
        (f'{THRESHOLD}change = "1%"', "has no setting change; it has benchmark, metric, least_change"),
        (f'{THRESHOLD}metric = "time"', "sets nothing"),
        ("[tool.perfboard.thresholds]\ngates = true", r"start each with \[\[tool.perfboard.thresholds\]\]"),
        ('[tool.perfboard.aliases]\nold.py = "new.py"', "with both names in quotes"),
        ('[tool.perfboard.aliases]\na = "b"\nb = "a"', "lead from a back to itself"),
        ('[tool.perfboard]\nretired = "a"', "retired must be a list of strings"),
    ],
)
def test_a_wrong_setting_is_named(policy, text, cause):
    with pytest.raises(PerfboardError, match=f"pyproject.toml: .*{cause}"):
        policy(text)


def test_an_accepting_pattern_may_leave_out_the_path():
    name = "bench/test_a.py::Lists::test_sort[10-x/y]"
    covering = "*", "./bench/", "test_a.py", "Lists::test_sort", "test_sort", "test_sort[10-x/y]", "test_s*", name
    assert [pattern for pattern in covering if not accepts(pattern, name)] == []
    assert [pattern for pattern in ("sort", "test_so", "test_sort[1]", "y]", "a.py") if accepts(pattern, name)] == []
