"""Write docs/api.md from the public names and their docstrings. A test fails while the page is out of date."""

import enum
import importlib
import inspect
import re
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
MODULES = [
    *("ops", "ops.functions", "ops.sequence", "variables", "axis", "core", "layers", "initializer", "losses"),
    *(
        "metrics",
        "linalg",
        "random",
        "learners",
        "train",
        "eval",
        "io",
        "io.transforms",
        "datasets",
        "logging",
        "debugging",
    ),
    *("device", "misc", "cntk_py", "decoding", "kaldi", "torch", "cli", "cli.cntk"),
]
INTRODUCTION = """\
# API reference

These names are Plait's public surface, and [promised](promises.md#compatibility) to keep working. Anything else is
private. `cntk` is another name for `plait`. An entry gives the first paragraph of its docstring, and `help` the rest.
A module marked * also has its names at the top level: `plait.ops.times` is `plait.times`.
These modules repeat some names of their parents: `plait.debugging.debug`, `plait.debugging.profiler`,
`plait.layers.sequence`, `plait.logging.graph`, `plait.train.distributed` and `plait.train.trainer`.
"""


def default_text(value):
    value = getattr(value, "value", value) if type(value).__name__ == "default_override_or" else value
    plain = value is None or isinstance(value, int | float | str | tuple | list | dict)
    return repr(value) if plain and len(repr(value)) < 24 else "..."


def parameters(thing):
    if inspect.isclass(thing) and thing.__init__ is not object.__init__:
        thing = thing.__init__
    try:
        listed = [p for p in inspect.signature(thing).parameters.values() if p.name not in ("self", "cls")]
    except (TypeError, ValueError):
        return ""
    texts = []
    for p in listed:
        if p.kind is p.KEYWORD_ONLY and not any(text.startswith("*") for text in texts):
            texts.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        texts.append(stars + p.name + ("" if p.default is p.empty else f"={default_text(p.default)}"))
    return "" if any(text.startswith("_") for text in texts) else f"({', '.join(texts)})"


def entry(name, thing, indent=""):
    is_code = inspect.isroutine(thing) or inspect.isclass(thing)
    call = parameters(thing) if is_code and not isinstance(thing, enum.EnumType) and not name.endswith("Error") else ""
    text = (inspect.getdoc(thing) or "").split("\n\n")[0] if is_code or isinstance(thing, property) else ""
    return f"{indent}- `{name}{call}`" + (": " + re.sub(r"\s+", " ", text) if text else "")


def members(cls, public):
    """Those that the class does not inherit from another public class."""
    inherited = {
        name for base in cls.__mro__[1:] if base in public or "plait" not in base.__module__ for name in dir(base)
    }
    names = list(cls.__members__) if isinstance(cls, enum.EnumType) else sorted(set(dir(cls)) - inherited)
    return [entry(name, getattr(cls, name), "  ") for name in names if not name.startswith("_")]


def render():
    top = importlib.import_module("plait")
    modules = [*(importlib.import_module(f"plait.{name}") for name in MODULES), top]
    exported = {module: {name: getattr(module, name) for name in sorted(module.__all__)} for module in modules}
    public = [thing for names in exported.values() for thing in names.values() if inspect.isclass(thing)]
    sections, seen = {}, set()
    # A name that several modules export is listed once, under the most specific of them.
    for module in sorted(modules, key=lambda module: -module.__name__.count(".")):
        sections[module] = []
        for name, thing in exported[module].items():
            if not inspect.ismodule(thing) and (name, id(thing)) not in seen:
                seen.add((name, id(thing)))
                sections[module] += [entry(name, thing), *(members(thing, public) if inspect.isclass(thing) else [])]
    lines = [INTRODUCTION]
    for module in (top, *modules[:-1]):
        at_top = module is not top and all(getattr(top, name, None) is x for name, x in exported[module].items())
        lines += [f"## {module.__name__}{' *' * at_top}\n", *sections[module], ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
