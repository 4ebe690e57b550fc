"""The public names of Plait."""

import importlib
import inspect
from importlib.util import find_spec

from support.processes import ROOT


def module_names():
    """Every module outside `_src`, with `plait` itself last."""
    paths = (path.relative_to(ROOT / "src").with_suffix("") for path in (ROOT / "src" / "plait").rglob("*.py"))
    names = {".".join(path.parts).removesuffix(".__init__") for path in paths if "_src" not in path.parts}
    return [*sorted(names - {"plait", "plait.__main__"}), "plait"]


def members(cls):
    """The public names that a class has from Plait, and not from a base class of another library."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("plait.")]
    return sorted({name for base in own for name in vars(base) if not name.startswith("_")})


def public_things():
    """By full name: all that the modules export, and the members of the classes among that."""
    things = {}
    for module in module_names():
        if module == "plait.torch" and not find_spec("torch"):
            continue
        loaded = importlib.import_module(module)
        for name in sorted(loaded.__all__):
            thing = things[f"{module}.{name}"] = getattr(loaded, name)
            if inspect.isclass(thing):
                things |= {f"{module}.{name}.{member}": getattr(thing, member) for member in members(thing)}
    return things
