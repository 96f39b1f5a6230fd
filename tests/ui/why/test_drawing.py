"""Dispatch graphs: reading them from artifacts, matching two, and laying them out."""

import itertools

import pytest

from perfboard.results.programs.artifacts import read_description
from perfboard.results.programs.description import DescribedDispatch, DescribedNode, DispatchKind
from perfboard.results.programs.locations import SourceLocation
from perfboard.ui.why import boxes, drawing
from perfboard.ui.why.boxes import lay_out_ops
from perfboard.ui.why.dispatch_matches import match_dispatches
from tests.ui.programs import chain

LAYERS = [(f"op{n}", "add") for n in range(50)]


def matched(before, after):
    return match_dispatches(read_description(before).dispatches, read_description(after).dispatches)


def test_a_narrowed_load_marks_its_op_its_tensor_and_its_access():
    (match,) = matched(chain(["slice", "add"]), chain(["slice", "add"], offset=3))
    assert [(pair.access.tensor, pair.change) for pair in match.accesses] == [("x", "narrower"), ("out0", "")]
    _, after = drawing.draw([match])
    assert [(chip.label, chip.changed) for chip in after.boxes[0].contents.chips] == [("slice", True), ("add", False)]
    assert [(t.name, t.role, t.factor, t.changed) for t in after.tensors] == [
        ("x", "input", 1, True),
        ("out0", "output", 4, False),
    ]


def test_lost_fusion_regroups_the_dispatches_and_changes_no_op():
    (match,) = matched(chain(["neg", "exp", "abs"]), chain(["neg"], ["exp"], ["abs"]))
    assert (match.change, match.changed_ops) == ("regrouped", (set(), set()))


def test_a_model_folds_to_its_change_though_all_that_follows_is_renumbered():
    found = drawing.fold_unchanged(matched(chain(*LAYERS), chain(*LAYERS[:30], ["sort"], *LAYERS[30:])))
    before, after = drawing.draw(found)
    assert [(box.dispatch.name, box.change) for box in after.boxes] == [
        ("29 unchanged dispatches", ""),
        ("kernel29", ""),
        ("sort", "new"),
        ("kernel31", ""),
        ("19 unchanged dispatches", ""),
    ]
    assert [box.y for box in before.boxes] == [box.y for box in after.boxes if not box.change]


@pytest.mark.parametrize("groups", [LAYERS, [["neg"] * 9, ["matmul"], ["a_long_name"] * 30]], ids=["model", "kernels"])
def test_nothing_overlaps_or_leaves_the_drawing(groups):
    _, drawn = drawing.draw(matched(chain(["neg"]), chain(*groups, skip=True)))
    shapes = [(0, box.y, boxes.WIDTH, box.contents.height) for box in drawn.boxes]
    shapes += [
        (t.x - drawing.TENSOR_WIDTH / 2, t.y, drawing.TENSOR_WIDTH, drawing.TENSOR_HEIGHT) for t in drawn.tensors
    ]
    frames = [(shapes, drawn.height)]
    for inside in (box.contents for box in drawn.boxes):
        frames.append(([(c.x - c.width / 2, c.y, c.width, boxes.CHIP) for c in inside.chips], inside.height))
    for rectangles, height in frames:
        assert all(0 <= x <= boxes.WIDTH - w and 0 <= y <= height - h for x, y, w, h in rectangles)
        for (x, y, w, h), (a, b, c, d) in itertools.combinations(rectangles, 2):
            assert x + w <= a or a + c <= x or y + h <= b or b + d <= y
    assert sum(edge.startswith("M0 ") for edge in drawn.edges) == 1  # the tensor that travels down a lane


def test_a_box_names_the_line_of_a_changed_op_first_and_keeps_it_beside_a_long_module_path():
    ops = [
        DescribedNode("exp", f"v{k}", location=SourceLocation("net.py", k, "deep." * 20 + "fc")) for k in range(1, 6)
    ]
    contents = lay_out_ops(DescribedDispatch("kernel0", DispatchKind.KERNEL, tuple(ops)), [ops[3]], with_edges=True)
    first, second, rest = (line for line, _ in contents.locations)
    assert first.startswith("net.py:4 in …") and first.endswith(".fc") and second.startswith("net.py:1 in ")
    assert rest == "and 3 more lines or modules"
    assert min(chip.y for chip in contents.chips) > contents.locations[-1][1]
