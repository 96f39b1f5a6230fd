"""What the manual names exists: pages, headings, files, commands, flags, targets and variables."""

import re
import shlex
import tomllib
from importlib.util import find_spec

import pytest
import typer

from perfboard.cli.main import app
from tests.docs.manual import PAGES, ROOT, prose, shell_lines

PERFBOARD = typer.main.get_command(app)
# Flags of other programs that the pages name by themselves.
FOREIGN_FLAGS = {"--no-deps"}
each_page = pytest.mark.parametrize("page", PAGES)


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def calls(page, program):
    """The arguments of each call of the program, in the text or in a shell block."""
    in_text = [shlex.split(span) for span in spans(page) if span.startswith(f"{program} ")]
    return [words[1:] for words in in_text + [line.words for line in shell_lines(page)] if words[0] == program]


def flags_in(words):
    return {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}


def flags_of(command):
    return {"--help"} | {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}


def with_subcommands(command):
    return [command, *(each for sub in getattr(command, "commands", {}).values() for each in with_subcommands(sub))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def source_text(*folders):
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".yml")]
    return "\n".join(path.read_text(encoding="utf-8") for path in files)


@pytest.fixture(scope="module")
def pytest_flags(pytestconfig):
    return {flag for group in pytestconfig._parser._groups for option in group.options for flag in option.names()}


@pytest.fixture(scope="module")
def source():
    return source_text("perfboard", "suites", "benchmarks", "tools", "tests")


@each_page
def test_links_lead_to_a_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page)):
        target = ((ROOT / page).parent / path).resolve() if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target.relative_to(ROOT).as_posix()), f"{path}#{anchor}"


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_files_and_folders_of_the_source_exist(page):
    """A path may leave out the folders that it is in."""
    paths = [span for span in spans(page) if re.fullmatch(r"[\w./-]+(/|\.py)", span)]
    tops = ("perfboard", "tests", "suites", "benchmarks", "tools", "examples", "docs", ".ci")
    known = [path.as_posix() for top in tops for path in [ROOT / top, *(ROOT / top).rglob("*")]]
    assert paths
    assert [path for path in paths if not any(each.endswith("/" + path.rstrip("/")) for each in known)] == []


def test_the_pages_that_the_source_names_exist():
    text = source_text("perfboard", "suites", "benchmarks", "tools") + (ROOT / "Makefile").read_text(encoding="utf-8")
    named = set(re.findall(r"docs/[\w/-]+\.md", text))
    assert named
    assert named <= PAGES.keys()


@each_page
def test_perfboard_has_the_commands_and_their_flags(page):
    for words in calls(page, "perfboard"):
        command = PERFBOARD
        while words and words[0].islower() and not words[0].startswith("-") and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert flags_in(words) <= flags_of(command), command.name


@each_page
def test_other_flags_exist(page, pytest_flags):
    for words in calls(page, "pytest"):
        assert flags_in(words) <= pytest_flags | {"--help"}
    known = pytest_flags.union(FOREIGN_FLAGS, *map(flags_of, with_subcommands(PERFBOARD)))
    if page == "docs/performance.md":
        known |= set(re.findall(r'"(--[\w-]+)"', source_text("benchmarks")))
    assert flags_in(word for span in spans(page) if span.startswith("--") for word in span.split()) <= known


@each_page
def test_make_has_the_targets(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.M)
    assert {words[0] for words in calls(page, "make")} <= set(targets)


@each_page
def test_perfboard_is_never_installed_by_its_bare_name_and_has_the_extras(page):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert not [word for words in calls(page, "pip") for word in words if re.fullmatch(r"perfboard(\[.*)?", word)]
    assert set(re.findall(r"extra\s`(\w+)`", prose(page))) <= project["optional-dependencies"].keys()


@each_page
def test_the_environment_variables_are_read_somewhere(page, source):
    names = set(re.findall(r"PERFBOARD_[A-Z_]*[A-Z]", PAGES[page]))
    assert {name for name in names if name not in source} <= {"PERFBOARD_SLACK_URL_GPU"}  # any suffix will do


@pytest.mark.skipif(not find_spec("distributed"), reason="needs the extra dask")
def test_dask_takes_the_arguments():
    from distributed.cli import dask_scheduler, dask_worker

    lines = [words for page in PAGES for words in calls(page, "dask")]
    assert lines
    for name, *arguments in lines:
        {"scheduler": dask_scheduler, "worker": dask_worker}[name].main.make_context(name, arguments)
