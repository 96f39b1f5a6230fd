"""A profile names functions stably, carries their sources, and looks through threads, coroutines and operators."""

import asyncio
import json
import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from perfboard.plugins.profilers import builder, native_code, sampling
from perfboard.plugins.profilers.builder import ProfileBuilder, RawFrame
from perfboard.plugins.profilers.wall_clock import profile_time
from perfboard.results.profile import Cost, FrameOrigin, ProfileError, read_profile
from perfboard.runner.secrets import Secrets

HERE = Path(__file__).parent
SHOP = """import dataclasses, functools
RATE = 2

@dataclasses.dataclass
class Item:
    price: int
    @property
    def cost(self):
        return self.price * RATE
    @cost.setter
    def cost(self, value):
        self.price = value

@functools.lru_cache(0)
def total():
    items = [Item(n) for n in range(3)]
    items[0].cost = 1
    return sorted(items, key=lambda item: item.cost)
"""


def paths(profile):
    return [[profile.functions[position].name for position in stack.functions] for stack in profile.stacks]


def test_functions_have_their_counts_and_sources_and_no_machine_path(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    profile = profile_time(runpy.run_path(str(tmp_path / "shop.py"))["total"], tmp_path, 0.01)
    named = {function.name: function for function in profile.functions}
    counts = {profile.functions[count.callee].name: count.calls for count in profile.calls}
    expected = {"total": 1, "__init__": 3, "Item.cost": 3, "Item.cost.setter": 1, "total.<locals>.<lambda>": 3}
    assert counts == expected | {"sorted": 1}
    assert named["total"].source.text.startswith("@functools.lru_cache(0)\ndef total")
    assert (named["total"].file, named["total"].line, named["__init__"].file) == ("shop.py", 15, "<generated>")
    assert named["Item.cost"].definitions["RATE"].text == "RATE = 2\n"
    assert str(tmp_path) not in profile.to_artifacts()[Cost.TIME.artifact]
    assert read_profile(profile.to_artifacts(), Cost.TIME) == profile


def nap():
    time.sleep(0.02)


@pytest.mark.parametrize("has_pyinstrument", [True, False])
def test_waiting_shows(monkeypatch, has_pyinstrument):
    if not has_pyinstrument:
        monkeypatch.setattr(sampling, "_hook_installer", lambda: sampling._python_hook)
    assert ["nap", "time.sleep"] in paths(profile_time(nap, HERE, 0.1))


def test_the_work_of_an_existing_pool_shows():
    with ThreadPoolExecutor(1) as pool:
        profile = profile_time(lambda: pool.submit(nap).result(), HERE, 0.4)
    assert any(path[-1:] == ["nap"] for path in paths(profile))


async def fetch():
    await asyncio.sleep(0.02)


def test_an_idle_loop_is_charged_to_the_coroutine_that_it_waits_for():
    profile = profile_time(lambda: asyncio.run(fetch()), HERE, 0.1)
    assert ["fetch", "sleep", "await"] in [path[-3:] for path in paths(profile)]


def test_torchs_operators_have_their_names():
    import torch

    from perfboard.compiler import compile

    x = torch.ones(200, 200)
    unrelated = compile(torch.neg, [x])
    unrelated(x)
    profile = profile_time(lambda: torch.relu(x @ x), HERE, 0.1)
    assert {"torch.matmul", "torch.relu"} <= {f.name for f in profile.functions if f.origin is FrameOrigin.OPERATOR}


def test_native_frames_are_found_by_the_line_above_them():
    raw = "main (/a/b.py:3);f (/a/b.py:9);0x7f00 (lib.so);quicksort (lib.so) 7\nmain (/a/b.py:3);f (/a/b.py:8) 2\n"
    assert native_code.parse_native_stacks(raw) == {("/a/b.py", 9): {(RawFrame("", "quicksort"),): 7}}


def test_pruning_keeps_the_total_and_the_costliest_stack(monkeypatch):
    monkeypatch.setattr(builder, "MAX_FRAMES", 100)
    made = ProfileBuilder(HERE)
    for depth in range(1, 41):
        made.add_stack([RawFrame("", "walk")] * depth + [RawFrame("", "leaf")], depth)
    profile = made.build(Cost.TIME)
    assert (profile.total, sorted(map(len, paths(profile)))) == (820, [2, 41])


def test_a_secret_in_a_source_is_masked_and_the_profile_stays_readable(tmp_path):
    (tmp_path / "db.py").write_text("""KEY = 'pa"ss-9f8e7d6c5b4a'\ndef connect():\n    return KEY\n""")
    made = ProfileBuilder(tmp_path)
    made.add_stack([RawFrame(str(tmp_path / "db.py"), "connect", 3)], 1.0)
    ((name, text),) = made.build(Cost.TIME).to_artifacts().items()
    masked = Secrets(frozenset(['pa"ss-9f8e7d6c5b4a'])).mask_artifact(name, text)
    assert read_profile({name: masked}, Cost.TIME).functions[0].definitions["KEY"].text == "KEY = '***'\n"


def test_version_1_is_read_and_a_newer_one_is_called_newer():
    profile = read_profile({Cost.TIME.artifact: (HERE.parents[1] / "formats/profile-v1.json").read_text()}, Cost.TIME)
    assert {profile.functions[count.callee].name: count.calls for count in profile.calls}["load_prices"] == 201
    with pytest.raises(ProfileError, match="version 2, which needs a newer perfboard"):
        read_profile({Cost.TIME.artifact: json.dumps({"version": 2, "frames": []})}, Cost.TIME)
