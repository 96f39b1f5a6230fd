"""The profile of an import has each module's time, below the line that imports it."""

from perfboard.plugins.import_time.timer import ImportTimer
from perfboard.plugins.profilers.imports import profile_import

FILES = {
    "shop/__init__.py": '"""A shop."""\nfrom shop import cart\n',
    "shop/cart.py": "def load():\n    import shop.prices\n\n\nload()\ntry: import absent\nexcept ImportError: pass\n",
    "shop/prices.py": "import _json\n",
}


def test_each_module_stands_below_the_lines_that_import_it(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    for name, source in FILES.items():
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    profile = profile_import(ImportTimer("shop"), tmp_path, seconds=0)
    names = [f"{function.file} {function.name}".strip() for function in profile.functions]
    stacks = {tuple((names[k], line) for k, line in zip(s.functions, s.lines, strict=True)) for s in profile.stacks}
    shop, cart, prices = (f"{name} <module>" for name in FILES)
    down = (shop, 2), (cart, 5), ("shop/cart.py load", 2)
    assert stacks == {
        ((shop, 0),),
        ((shop, 2), (cart, 0)),
        ((shop, 2), (cart, 6)),
        (*down, (prices, 0)),
        (*down, (prices, 1), ("import _json", 0)),
    }
    assert profile.functions[names.index(cart)].source.text.startswith(FILES["shop/cart.py"])
    assert ("shop/cart.py load", prices, 1) in [(names[c.caller or 0], names[c.callee], c.calls) for c in profile.calls]
    assert str(tmp_path) not in "".join(profile.to_artifacts().values())
