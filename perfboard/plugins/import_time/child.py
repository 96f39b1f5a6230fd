"""Imports one module in a fresh process, and reports how long that took. It is run as a script.

The arguments are the file for the report, the module's name, and the folders of the import path. This script uses only
modules that every Python has loaded at its start, since any other would no longer count towards the import.
"""

import marshal
import sys
import time

FrameRecord = tuple[str, str, int, int]  # the file, the function's qualified name and first line, and the current line


def _note_importers(importers: dict[str, list[FrameRecord]]) -> None:
    """From now on, keeps the stack from which each module is imported, outermost frame first."""

    def on_event(event: str, arguments: tuple[object, ...]) -> None:
        if event != "import" or arguments[1] is not None:  # an extension module has a second event, with its file
            return
        frames, frame = list[FrameRecord](), sys._getframe().f_back
        while frame and frame.f_globals is not globals():
            code = frame.f_code
            if not code.co_filename.startswith("<frozen importlib"):
                frames.append((code.co_filename, code.co_qualname, code.co_firstlineno, frame.f_lineno))
            frame = frame.f_back
        importers[str(arguments[0])] = frames[::-1]

    sys.addaudithook(on_event)


def main() -> None:
    report, name, *sys.path[:] = sys.argv[1:]
    sys.argv[:] = [""]  # a module may parse the arguments
    side = sys.modules.get("perfboard_boot.startup")
    clock = side.hide_from_import_timing() if side else time.perf_counter
    if sys.modules.get(name):
        sys.exit("Python imports it at its own start, so there is nothing to time")
    try:  # noqa: SIM105 (contextlib must not be imported)
        __import__("perfboard_no_such_module")  # lists the folders of the import path, as any first import does
    except ImportError:
        pass
    importers: dict[str, list[FrameRecord]] = {}
    if "importtime" in sys._xoptions:
        _note_importers(importers)
    start = clock()
    __import__(name)
    seconds = clock() - start
    specs = {module: getattr(sys.modules.get(module), "__spec__", None) for module in list(importers)}
    files = {module: str(spec.origin) for module, spec in specs.items() if spec}
    with open(report, "wb") as file:
        marshal.dump((seconds, importers, files), file)


if __name__ == "__main__":
    main()
