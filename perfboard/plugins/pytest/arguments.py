"""Works out the paths and flags with which another session runs the same tests as a recorded one."""

import os
import re

from perfboard.plugins.pytest.recorder import Recorder

# These flags are about reports, workers and earlier sessions.
_NOT_PASSED_ON = re.compile(
    r"-n.*|--(=.*|)|--(perfboard|junit|html|cov|json-report|log-file|benchmark-(save|compare|cprofile)|sw|stepwise)(-.*|=.*|)"
    r"|--(junitxml|report-log|basetemp|benchmark-(json|autosave|histogram|storage)|numprocesses|dist|maxprocesses|tx"
    r"|lf|last-failed|ff|failed-first|nf|new-first|cache-(clear|show)|pdb|pdbcls|trace|pyargs)(=.*|)"
)


def passed_on_paths(recorder: Recorder) -> list[str]:
    config = recorder.pytest_config
    start = config.invocation_params.dir if config.args_source is config.ArgsSource.ARGS else config.rootpath
    if recorder.option.pyargs:
        return sorted({str(item.path) for item in recorder.benchmarks.values()})
    return [os.path.join(start, argument) for argument in config.args]


def passed_on_flags(recorder: Recorder) -> list[str]:
    """Returns the session's arguments without its paths and those of `_NOT_PASSED_ON`, but with its compiler."""
    given = [str(argument) for argument in recorder.pytest_config.invocation_params.args]
    paths, is_dropped, flags = list(recorder.option.file_or_dir), False, []
    for before, argument in zip(["", *given], given, strict=False):
        if argument.startswith("-"):
            is_dropped = bool(_NOT_PASSED_ON.fullmatch(argument))
        elif argument in paths and before not in ("-k", "-m"):
            paths.remove(argument)
            continue
        if not is_dropped:
            flags.append(argument if before in ("-k", "-m", "-p") else _from_root(argument, recorder))
    compiler = recorder.option.perfboard_compiler
    return [*flags, f"--perfboard-compiler={compiler}"] if compiler else flags


def _from_root(argument: str, recorder: Recorder) -> str:
    """Makes a path in an argument relative to the project's root, since a side's session starts in its own root."""
    flag, equals, value = argument.partition("=") if argument.startswith("-") else ("", "", argument)
    path, root = (recorder.pytest_config.invocation_params.dir / value).resolve(), recorder.config.root
    if not value or not os.path.exists(path):
        return argument
    return f"{flag}{equals}{path.relative_to(root) if path.is_relative_to(root) else path}"
