"""Packs what a worker needs of the user's repository, and makes a checkout of it there. Nothing has to be pushed."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from perfboard.errors import PerfboardError
from perfboard.runner.git.commands import isolated_git, resolve, run_isolated, shallow_boundary, submodules, try_git
from perfboard.runner.sides.ignored_files import likely_inputs
from perfboard.runner.sides.installed_copies import is_in_site_packages
from perfboard.runner.sides.inventory import Inventory

MAX_MEGABYTES = 1000  # for the checkout's bundle, and for each job's commits
_TOO_LARGE = f"the project is more than {MAX_MEGABYTES} MB, which is too much to send to the workers"


@dataclasses.dataclass(frozen=True)
class CommitBundle:
    """Holds some commits of a repository as a git pack, with the commits of the submodules that they refer to."""

    shas: Sequence[str]
    pack: bytes
    shallow: Sequence[str]  # the commits whose parents are left out
    tags: Sequence[str]  # each is a hash, a space and the tag's ref
    submodules: dict[str, CommitBundle]

    @classmethod
    def create(cls, top: Path, shas: Sequence[str], with_history: bool = False, known: str = "") -> CommitBundle:
        """Packs the commits `shas`, without the objects that the worker already has from the commit `known`.

        Only their trees are packed, as in a shallow clone, unless `with_history` asks for their ancestors and tags too.
        """
        shas = list(dict.fromkeys(shas))
        excluded = [f"^{known}"] if known else []
        if with_history:  # a build may ask git for its version
            merged = [f"--merged={sha}" for sha in shas]
            tags = isolated_git(top, "tag", "--format=%(objectname) %(refname)", *merged).splitlines()
            shallow = shallow_boundary(top)
            wanted = [*shas, *(tag.split()[0] for tag in tags), *excluded]
            pack = _git_with_input(top, wanted, "pack-objects", "--quiet", "--stdout", "--revs")
        else:
            tags, shallow = [], shas
            trees = [f"{revision}^{{tree}}" for revision in (*shas, *excluded)]
            listing = _git_with_input(top, trees, "rev-list", "--objects", "--stdin")
            objects = [line.partition(b" ")[0].decode() for line in listing.splitlines()]
            pack = _git_with_input(top, [*shas, *objects], "pack-objects", "--quiet", "--stdout")
        if len(pack) > MAX_MEGABYTES * 10**6:
            raise PerfboardError(_TOO_LARGE)
        inner = {path: cls.create(top / path, its) for path, its in _submodules(top, shas).items()}
        return cls(shas, pack, shallow, tags, inner)

    def unpack(self, top: Path) -> None:
        """Adds the commits to the repository at `top`, which is created if it is not there."""
        top.mkdir(parents=True, exist_ok=True)
        isolated_git(top, "init", "--quiet", f"--object-format={'sha1' if len(self.shas[0]) == 40 else 'sha256'}")
        if self.shallow:
            with (top / ".git/shallow").open("a") as file:
                file.writelines(f"{sha}\n" for sha in self.shallow)
        run_isolated(top, "index-pack", "--stdin", stdin=self.pack)
        names = [*(f"{sha} refs/heads/sent-{sha}" for sha in self.shas), *self.tags]
        _git_with_input(top, [f"update {name} {sha}" for sha, name in map(str.split, names)], "update-ref", "--stdin")
        for path, commits in self.submodules.items():
            commits.unpack(top / path)


@dataclasses.dataclass(frozen=True)
class CheckoutBundle:
    """Holds the user's checkout: HEAD, uncommitted edits of benchmarks, and the ignored files that benchmarks use.

    Ignored files are included only if the project has no `setup` command, which would otherwise make them.
    """

    head: CommitBundle
    files: dict[str, tuple[bytes, int] | None]  # content and mode; None for one that is deleted
    ignored: Sequence[str]
    sources: Sequence[str]  # the folders that the project is imported from, as after an editable install

    @classmethod
    def create(cls, inventory: Inventory) -> CheckoutBundle:
        """Packs the checkout. Raises PerfboardError if it is larger than `MAX_MEGABYTES`."""
        config, top = inventory.config, inventory.top
        head = isolated_git(top, "rev-parse", "HEAD")
        benchmarks = inventory.benchmark_files(head)
        names = {*benchmarks.files, *benchmarks.tables}
        ignored = [] if config.setup else [name for name, _ in likely_inputs(inventory)]
        names |= {path.relative_to(top).as_posix() for name in ignored for path in _files_in(top / name)}
        found = {name: (top / name).stat() for name in names if (top / name).is_file()}
        if sum(file.st_size for file in found.values()) > MAX_MEGABYTES * 10**6:
            raise PerfboardError(_TOO_LARGE)
        files = {name: ((top / name).read_bytes(), found[name].st_mode) if name in found else None for name in names}
        sources = [] if config.setup else _import_folders(inventory)
        return cls(CommitBundle.create(top, [head], bool(config.setup)), files, ignored, sources)

    def unpack(self, top: Path) -> None:
        """Recreates the checkout in the new folder `top`."""
        self.head.unpack(top)
        isolated_git(top, "checkout", "--quiet", "--force", "--detach", self.head.shas[0])
        (top / ".git/info").mkdir(exist_ok=True)
        (top / ".git/info/exclude").write_bytes(os.fsencode("".join(f"/{name}\n" for name in self.ignored)))
        for name, file in self.files.items():
            if not (path := top / name).is_dir():
                path.unlink(missing_ok=True)
            if file:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file[0])
                path.chmod(file[1] & 0o777)


def _git_with_input(top: Path, lines: Iterable[str], *arguments: str) -> bytes:
    return run_isolated(top, *arguments, stdin=os.fsencode("".join(f"{line}\n" for line in lines)))


def _submodules(top: Path, shas: Sequence[str]) -> dict[str, list[str]]:
    """Returns, by submodule path, the commits that `shas` refer to and that the user's copy of the submodule has."""
    found = defaultdict[str, list[str]](list)
    for sha in (sha for sha in shas if try_git(top, "ls-tree", sha, ".gitmodules")):
        for path, commit in submodules(top, sha):
            if (top / path / ".git").exists() and resolve(top / path, commit):
                found[path].append(commit)
    return found


def _files_in(path: Path) -> Iterator[Path]:
    """Yields a file, or the files in a folder that is not a virtual environment, without Python's caches."""
    if path.is_file():
        yield path
    elif not (path / "pyvenv.cfg").exists():
        for file in path.rglob("*"):
            if file.is_file() and "__pycache__" not in file.relative_to(path).parts:
                yield file


def _import_folders(inventory: Inventory) -> list[str]:
    """Returns the folders of the repository from which this Python imports the project, relative to its root."""
    top = inventory.top
    pythons = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    pythons = [python for python in pythons if python.is_relative_to(top)]
    searched = (Path(entry).resolve() for entry in sys.path[1:] if entry)  # the first is the script's folder
    ours = (path for path in searched if path.is_relative_to(top) and not any(map(path.is_relative_to, pythons)))
    found = [path.relative_to(top).as_posix() for path in ours if not is_in_site_packages(path)]
    return list(dict.fromkeys(found + [str(copy.source) for copy in inventory.copies if copy.source]))
