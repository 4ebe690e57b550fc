"""Sphinx's settings for the manual. Build it with: sphinx-build -W docs build/site"""

import enum
import importlib
import inspect
import re
from pathlib import Path

from pygments.lexers.configs import IniLexer
from sphinx.ext import napoleon
from sphinx.util.inspect import stringify_signature

import plait

project = "Plait"
release = plait.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["templates"]
exclude_patterns = ["templates"]
myst_heading_anchors = 3
smartquotes_action = "D"  # Only dashes, since quoted words are often values to copy.

html_theme = "furo"
html_title = "Plait"
html_static_path = ["static"]
html_css_files = ["wide.css"]
html_copy_source = False
html_show_copyright = False

default_role = "code"
add_module_names = False
autodoc_default_options = {"no-value": True}
python_maximum_signature_line_length = 100
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"
suppress_warnings = ["ref.python"]  # The built-in `type` in a signature is mistaken for the properties of that name.


def directive_for(thing):
    if inspect.isclass(thing):
        return "autoclass"
    return "autofunction" if inspect.isfunction(thing) else "autodata"


def directives():
    """For each module of api.md, how to describe each name. A name of several modules goes to the innermost."""
    page = Path(__file__).with_name("api.md").read_text(encoding="utf-8")
    listed = re.findall(r"(?m)^ +(plait[\w.]*)$", page)
    described = set()
    found = {}
    for module_name in sorted(listed, key=lambda name: -name.count(".")):
        module = importlib.import_module(module_name)
        found[module_name] = {}
        for name in sorted(module.__all__, key=str.lower):
            thing = getattr(module, name)
            if not inspect.ismodule(thing) and (name, id(thing)) not in described:
                described.add((name, id(thing)))
                found[module_name][name] = directive_for(thing)
    return found


autosummary_context = {"directives": directives()}


def signature_as_written(app, what, name, thing, options, signature, returns):
    """Sphinx would write out each alias, such as `TensorLike`."""
    if isinstance(thing, enum.EnumType):
        return "", None
    if signature is None or what not in ("function", "method", "class"):
        return None
    written = inspect.signature(thing)
    parameters = [each for each in written.parameters.values() if each.name != "self"]
    text = stringify_signature(written.replace(parameters=parameters), unqualified_typehints=True)
    arguments, _, result = text.partition(" -> ")
    return arguments, None if what == "class" else result


def read_docstring(app, what, name, thing, options, lines):
    if what == "data" and isinstance(thing, int):
        lines.clear()  # They are those of `int`.
    # Told of a property, Napoleon would take the words before its first colon for a type.
    lines[:] = napoleon.GoogleDocstring(lines, napoleon.Config(napoleon_use_ivar=True), what="function").lines()


def is_bare_field(app, what, name, thing, skip, options):
    """A named tuple's fields are described by its class."""
    return skip or (thing.__doc__ or "").startswith("Alias for field number")


def setup(app):
    app.add_lexer("cntk", IniLexer)
    app.connect("autodoc-process-signature", signature_as_written)
    app.connect("autodoc-process-docstring", read_docstring)
    app.connect("autodoc-skip-member", is_bare_field)
