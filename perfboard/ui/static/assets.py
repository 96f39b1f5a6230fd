"""The dashboard's own styles and scripts, for files to carry along."""

from pathlib import Path

_OWN, _SHARED = Path(__file__).parent, Path(__file__).parents[1] / "assets"


def asset(name: str) -> str:
    return (_OWN / name if (_OWN / name).exists() else _SHARED / name).read_text(encoding="utf-8")


def stylesheet() -> str:
    """All of them, in the order in which Dash loads them."""
    return "\n".join(map(asset, [*sorted(path.name for path in _SHARED.glob("*.css")), "static.css"]))
