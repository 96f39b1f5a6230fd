"""Tests finding the functions that differ between two sides' files."""

from perfboard.runner.changed_code import changed_code


def names(tmp_path, base, head):
    for side, files in ("base", base), ("head", head):
        (tmp_path / side).mkdir(exist_ok=True)
        for name, text in files.items():
            (tmp_path / side / name).write_text(text)
    sides = changed_code(tmp_path / "base", tmp_path / "head", [*base, *head, "link.py"])
    return [{(function.file, function.name) for function in side} for side in sides]


def test_edited_added_and_removed_functions_are_listed_and_shifted_ones_are_not(tmp_path):
    base = {"a.py": "def kept(): 1\ndef gone(): 2\nclass A:\n    def edited(self): 3\n", "notes.txt": "x"}
    head = {"a.py": "\n\ndef kept(): 1\nclass A:\n    def edited(self): 4\ndef added(): 5\n", "broken.py": "def ("}
    assert names(tmp_path, base, head) == [
        {("a.py", "gone"), ("a.py", "A.edited")},
        {("a.py", "added"), ("a.py", "A.edited")},
    ]


def test_a_module_is_listed_if_a_statement_outside_its_functions_changed(tmp_path):
    assert names(tmp_path, {"a.py": "LIMIT = 1\n"}, {"a.py": "LIMIT = 2\n"}) == [{("a.py", "<module>")}] * 2


def test_a_link_out_of_the_tree_is_not_read(tmp_path):
    (tmp_path / "outside.py").write_text("def private(): 1\n")
    (tmp_path / "head").mkdir()
    (tmp_path / "head" / "link.py").symlink_to(tmp_path / "outside.py")
    assert names(tmp_path, {}, {}) == [set(), set()]
