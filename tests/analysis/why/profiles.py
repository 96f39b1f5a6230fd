"""Builds profiles from source text and chosen costs, through the profilers' own builder, with no clock."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.plugins.profilers.builder import ProfileBuilder, RawFrame
from perfboard.results.blame import Blame
from perfboard.results.profile import Cost, Profile
from perfboard.runner.changed_code import changed_code


@dataclass(frozen=True)
class Sketch:
    """Describes one side. A frame is a piece of text from its line, or the name of a built-in function after "@"."""

    source: str  # of shop.py; a line `# other.py` starts that file
    stacks: Mapping[str, float]  # frames with " > " between them
    calls: Mapping[str, int] = field(default_factory=dict)  # "caller > callee", or one name for an outermost call
    samples: int = 10_000

    def edited(self, *pairs: str, stacks=None, calls=None) -> "Sketch":
        """Returns the side with each old text replaced by a new one, and with some other costs and calls."""
        source = textwrap.dedent(self.source)
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in source
            source = source.replace(old, new)
        return Sketch(source, {**self.stacks, **(stacks or {})}, {**self.calls, **(calls or {})}, self.samples)

    def profile(self, top: Path, cost: Cost = Cost.TIME) -> Profile:
        top.mkdir(exist_ok=True)
        files = dict(zip(["shop.py", "other.py"], textwrap.dedent(self.source).split("# other.py\n"), strict=False))
        for name, text in files.items():
            (top / name).write_text(text)

        def frame(text: str) -> RawFrame:
            if text.startswith("@"):
                return RawFrame("", text[1:])
            lines = ((name, k, line) for name in files for k, line in enumerate(files[name].split("\n"), 1))
            return next(RawFrame(str(top / name), "", k) for name, k, line in lines if text in line)

        builder = ProfileBuilder(top)
        for stack, value in self.stacks.items():
            if value:
                builder.add_stack(map(frame, stack.split(" > ")), value)
        for pair, calls in self.calls.items():
            if calls:
                frames = [frame(name if name[0] == "@" else f"def {name}(") for name in pair.split(" > ")]
                builder.add_calls(frames[0] if frames[1:] else None, frames[-1], calls)
        return builder.build(cost, samples=self.samples)


def profiles_of(folder: Path, base: Sketch, head: Sketch, cost: Cost = Cost.TIME) -> tuple[Profile, Profile]:
    """Returns both sides' profiles as a check takes them, with their changed code."""
    old, new = base.profile(folder / "base", cost), head.profile(folder / "head", cost)
    old_code, new_code = changed_code(folder / "base", folder / "head", ["shop.py", "other.py"])
    return replace(old, changed_code=old_code), replace(new, changed_code=new_code)


def blame_of(before: Profile, after: Profile) -> Blame:
    (blame,) = compare_artifacts(before.to_artifacts(), after.to_artifacts()).blames
    return blame
