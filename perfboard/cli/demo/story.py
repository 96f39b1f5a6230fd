"""The demo's commits. Most are harmless; what the others cost is left for the measurements to say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    subject: str
    edits: tuple[tuple[str, str, str], ...] = ()  # file, old text, new text


def _in_model(subject: str, old: str, new: str) -> Step:
    return Step(subject, (("model.py", old, new),))


STORY = (
    Step("Add the model and its benchmarks"),
    Step("Add a README", (("README.md", "", "# A small signal model\n"),)),
    _in_model("Halve by multiplying", ") / 2", ") * 0.5"),
    _in_model("Smooth with the previous sample", "x[8:]", "x[3:-5]"),
    _in_model("Name pack's arguments", "[1, 0], [TILE, 1], [1, 0],", "[1, 0], [TILE, 1], outer_dims_perm=[1, 0],"),
    _in_model("Switch fusion off to debug the head", '"fuse": True', '"fuse": False'),
    Step("Say how to run the benchmarks", (("README.md", "model\n", "model\n\nMeasure it with `perfboard run`.\n"),)),
    _in_model("Trim the hidden size to 500", "HIDDEN = 512", "HIDDEN = 500"),
    _in_model("Let reshape work out the channels", "reshape(28, 28, 96)", "reshape(28, 28, -1)"),
    _in_model('Revert "Switch fusion off to debug the head"', '"fuse": False', '"fuse": True'),
    _in_model("Describe the stages", "signal model.", "signal model: a filter, a weight layout and an output head."),
    _in_model("Add the bias from the left", "y.reshape(28, 28, -1) + bias", "bias + y.reshape(28, 28, -1)"),
)
