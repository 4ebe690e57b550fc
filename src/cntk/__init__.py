"""`cntk` is another name for `plait`, as is each of its modules, so that CNTK's scripts run unchanged."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING

import plait

if TYPE_CHECKING:
    from plait import *  # noqa: F403


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports `cntk.x` as the very module `plait.x`. A second copy would have classes and state of its own."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if fullname.startswith("cntk.") and importlib.util.find_spec("plait" + fullname.removeprefix("cntk")):
            return importlib.util.spec_from_loader(fullname, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module("plait" + module.__name__.removeprefix("cntk"))


sys.meta_path.insert(0, _Alias())
# Importing a module afresh sets it on its parent, which would hide a function of the same name (`default_options`).
sys.modules.update(
    {"cntk" + name[5:]: module for name, module in list(sys.modules.items()) if name.startswith("plait.")}
)
sys.modules[__name__] = plait
