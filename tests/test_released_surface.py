"""Programs written against a release keep working, so an entry of released_surface.txt does not change by accident.

After a deliberate change, record it by running this file. It records a break only if CHANGELOG.md names it.
"""

import enum
import inspect
import json
from pathlib import Path

import pytest

import plait as P
from support.surface import public_things

RECORD = Path(__file__).with_name("released_surface.txt")
CHANGELOG = Path(__file__).parents[1] / "CHANGELOG.md"


def default_text(value):
    if isinstance(value, P.default_override_or):
        value = value.value
    if isinstance(value, int) and not isinstance(value, bool | enum.Enum):
        value = int(value)  # Some constants print as their names.
    is_plain = value is None or isinstance(value, int | float | str | tuple | list | dict)
    return repr(value) if is_plain and len(repr(value)) < 24 else "..."


def parameters(thing):
    """As they are written in a `def`. Things that are not called have none."""
    if inspect.isclass(thing) and not isinstance(thing, enum.EnumType):
        thing = thing.__init__
    if not inspect.isfunction(getattr(thing, "__func__", thing)):
        return []
    texts = []
    for p in inspect.signature(thing).parameters.values():
        if p.name in ("self", "cls") or p.name.startswith("_"):
            continue
        if p.kind is p.KEYWORD_ONLY and not any(text.startswith("*") for text in texts):
            texts.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        texts.append(stars + p.name + ("" if p.default is p.empty else f"={default_text(p.default)}"))
    return texts


def surface():
    return {name: parameters(thing) for name, thing in public_things().items()}


def by_position_and_by_name(texts):
    end = next((i for i, text in enumerate(texts) if text.startswith("*")), len(texts))
    return texts[:end], set(texts[end:]) - {"*"}


def accepts_every_call(old, new):
    (old_placed, old_named), (new_placed, new_named) = map(by_position_and_by_name, (old, new))
    added = set(new) - set(old)
    # A parameter added in front of *args would take the first of them.
    has_rest = any(text[0] == "*" and text[1] != "*" for text in old_named)
    return (
        (new_placed if has_rest else new_placed[: len(old_placed)]) == old_placed
        and old_named <= new_named | set(new_placed)
        and all("=" in text or text.startswith("*") for text in added)
    )


def recorded():
    lines = (line.split(" ", 1) for line in RECORD.read_text(encoding="utf-8").splitlines())
    return {name: json.loads(texts) for name, texts in lines}


def breaks(old, new):
    return [name for name in old if name not in new or not accepts_every_call(old[name], new[name])]


def is_named(name, changelog):
    """In full or, for a module's name that is also at the top level, as it is there."""
    at_top = f"plait.{name.rpartition('.')[2]}"
    return f"`{name}`" in changelog or (at_top in recorded() and f"`{at_top}`" in changelog)


def test_the_surface_is_the_recorded_one():
    pytest.importorskip("torch")
    old, new = recorded(), surface()
    assert breaks(old, new) == []
    assert new == old, "if the addition is deliberate, run python tests/test_released_surface.py"


@pytest.mark.parametrize(
    ("old", "new", "accepts"),
    [
        ("x y=1", "x y=1 z=2", True),
        ("x * a=1", "x * b=2 a=1", True),
        ("x * a=1", "x a=1", True),
        ("x y=1", "x z=2 y=1", False),
        ("x y=1", "x y=2", False),
        ("x y=1", "x * y=1", False),
        ("x", "x y", False),
        ("x *rest", "x y=1 *rest", False),
        ("x **options", "x", False),
    ],
)
def test_what_counts_as_a_break(old, new, accepts):
    assert accepts_every_call(old.split(), new.split()) == accepts


if __name__ == "__main__":
    current = surface()
    changelog = CHANGELOG.read_text(encoding="utf-8")
    if broken := [name for name in breaks(recorded(), current) if not is_named(name, changelog)]:
        raise SystemExit(f"these breaks need an upgrade step in CHANGELOG.md: {', '.join(broken)}")
    RECORD.write_text("".join(f"{name} {json.dumps(texts)}\n" for name, texts in current.items()), encoding="utf-8")
