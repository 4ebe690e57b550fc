"""Sphinx's settings for the manual. Build it with: sphinx-build -W docs build/site"""

import importlib
import inspect
import re
from pathlib import Path

from pygments.lexers.configs import IniLexer

import plait

project = "Plait"
release = plait.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["templates"]
exclude_patterns = ["templates"]
myst_heading_anchors = 3
smartquotes = False  # It would join the dashes of an option.

html_theme = "furo"
html_title = "Plait"
html_static_path = ["static"]
html_css_files = ["wide.css"]
html_copy_source = False
html_show_copyright = False

default_role = "code"
add_module_names = False
napoleon_use_ivar = True
python_maximum_signature_line_length = 100
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

REFERENCE = Path(__file__).with_name("api.md").read_text(encoding="utf-8")
MODULES = re.findall(r"(?m)^ +(plait[\w.]*)$", REFERENCE)
autodoc_type_aliases = {name: name for name in re.findall(r"(?m)^\.\. py:type:: (\w+)", REFERENCE)}


def directive_for(thing):
    if inspect.isclass(thing):
        return "autoclass"
    return "autofunction" if inspect.isfunction(thing) else "autodata"


def directives():
    """For each module, how to describe each name. A name of several modules goes to the first that api.md lists."""
    described = set()
    found = {}
    for module in map(importlib.import_module, MODULES):
        found[module.__name__] = {}
        for name in sorted(module.__all__, key=str.lower):
            thing = getattr(module, name)
            if not inspect.ismodule(thing) and (name, id(thing)) not in described:
                described.add((name, id(thing)))
                found[module.__name__][name] = directive_for(thing)
    return found


autosummary_context = {"directives": directives()}


def setup(app):
    app.add_lexer("cntk", IniLexer)
