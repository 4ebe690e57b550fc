"""What `help` shows of each public name: a docstring with every argument, a readable signature, and true examples."""

import doctest
import enum
import inspect
import re

import numpy as np
import pytest

import plait as P
from support.doctests import check_examples
from support.surface import public_things


def documented_things():
    """Functions, classes, methods and properties, each under the first of its names."""
    found = {}
    for name, thing in public_things().items():
        code = getattr(thing, "fget", None) or getattr(thing, "__func__", thing)
        if inspect.isfunction(code) or inspect.isclass(code):
            found.setdefault(code, (name, thing))
    return dict(found.values())


THINGS = documented_things() | {"plait": P}
WITH_EXAMPLES = [name for name, thing in THINGS.items() if ">>>" in (thing.__doc__ or "")]


def parameters_of(thing):
    if isinstance(thing, enum.EnumType) or not callable(thing):
        return []
    if inspect.isclass(thing):
        thing = thing.__init__
        if not getattr(thing, "__module__", "").startswith("plait."):
            return []
    listed = inspect.signature(thing).parameters.values()
    return [x for x in listed if x.name not in ("self", "cls") and not x.name.startswith("_")]


@pytest.mark.parametrize("name", THINGS)
def test_the_docstring_explains_every_argument(name):
    text = (inspect.getdoc(THINGS[name]) or "").partition(">>>")[0]
    assert text
    in_prose = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))
    in_a_list = set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^ +([\w*, ]+):", text))))
    explained = in_prose | in_a_list | {"name"}
    assert [x.name for x in parameters_of(THINGS[name]) if x.name not in explained] == []


@pytest.mark.parametrize("name", THINGS)
def test_the_signature_has_real_types_and_readable_defaults(name):
    named = [x for x in parameters_of(THINGS[name]) if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    assert [x.name for x in named if x.annotation in ("Any", x.empty)] == []
    defaults = [repr(x.default) for x in named if x.default is not x.empty]
    assert [text for text in defaults if re.search(r" at 0x|\?\?\?|_io\.|^\d{10}", text) or len(text) > 60] == []


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    text = inspect.getdoc(THINGS[name])
    for package in re.findall(r">>> import (torch|onnxruntime)", text):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    check_examples(text, {"np": np, "P": P}, name, doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
