"""A model as a file holds it: variables and functions that name each other by uid, with no shapes worked out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from plait._src.base.errors import DataError, PlaitError, UnsupportedError
from plait._src.base.files import damaged
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array, DType
from plait._src.engine.runtime.batches import Dims
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import VERSION_KEY, Shape
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.dialects import Dialect
from plait._src.model.graph.dimensions import UNKNOWN_SHAPE
from plait._src.model.graph.variable import Kind, Variable

_KINDS = {0: Kind.INPUT, 2: Kind.PARAMETER, 3: Kind.CONSTANT, 4: Kind.PLACEHOLDER}
_KIND_CODES = {kind: code for code, kind in _KINDS.items()}
DTYPE_CODES: dict[DType | None, int] = {None: 0, FLOAT32: 1, FLOAT64: 2}
_KNOWN_CODES = frozenset(Op)
_UNKNOWN_AXES = Axis(2**31 - 3)
_COMPOSITE, _PRIMITIVE, _USER_DEFINED = "CompositeFunction", "PrimitiveFunction", "UserDefinedFunction"
_ARGUMENTS = "block_function_composite_arguments_map"
_UNREAD = "plait_unread_arguments"
_OUTPUT = "_Output_"
_SAMPLE_COUNT_SINCE = 4
_MODEL_VERSION = 2
# Version 2 adds these keys, which CNTK ignores. It takes integers and bools for float32.
_DIALECT, _DTYPE, _EXACT_VALUE, _LITERAL = "plait_dialect", "plait_dtype", "plait_exact_value", "plait_literal"
_DISCRETE = {dtype.name: dtype for dtype in (BOOL, INT32, INT64)}
_HALF = 2**32
"""An integer is stored as its quotient and remainder by this, which double precision holds exactly."""
CUSTOM_ATTRIBUTES = "customAttributes"
MOST_BLOCK_NESTING = 100
_Entry = TypeVar("_Entry")


def output_uid(call: str, position: int = 0) -> str:
    return f"{call}{_OUTPUT}{position}"


def dtype_of(code: int) -> DType | None:
    for dtype, known in DTYPE_CODES.items():
        if code == known:
            return dtype
    name = {4: "float16", 5: "int8", 6: "int16"}.get(code, f"element type {code}")
    raise UnsupportedError(f"it uses {name}, and Plait computes in float32 and float64")


@dataclass
class Leaf:
    """A stored variable. A placeholder that has an output's uid declares that output's type, to break a cycle."""

    uid: str
    kind: Kind
    shape: Dims | None = None
    dtype: DType | None = None
    axes: Axes | None = ()
    name: str = ""
    is_sparse: bool = False
    needs_gradient: bool = False
    value: Array | None = None
    variable: Variable | None = None
    """While a graph is being saved, what this describes."""
    dialect: Dialect = Dialect.CNTK
    literal: str = ""
    """For a constant that was a plain number or array: "whole" or "real"."""


@dataclass
class Body:
    """The inside of a block. The last of the block's inputs are what its `placeholders` stand for."""

    op_name: str
    root: str
    placeholders: list[str]
    unread: frozenset[str] = frozenset()
    """Placeholders that the body never reads. CNTK refuses them, so they are stored under a key that it ignores."""


@dataclass
class FunctionRecord:
    """A stored function. One that the user defined has no `op`, and its `attributes` say how to rebuild it."""

    uid: str
    op: Op | None
    inputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    body: Body | None = None
    dialect: Dialect = Dialect.CNTK

    @property
    def arguments(self) -> list[str]:
        """The inputs, without the parameters and constants that a block's body holds."""
        return self.inputs[len(self.inputs) - len(self.body.placeholders) :] if self.body else self.inputs


@dataclass
class StoredModel:
    """Blocks are flattened: their functions and variables are in the same two tables as all others."""

    root: str = ""
    name: str = ""
    leaves: dict[str, Leaf] = field(default_factory=dict)
    calls: dict[str, FunctionRecord] = field(default_factory=dict)

    def add_constant(self, uid: str, numbers: float | Array, dtype: DType) -> str:
        value = np.array(numbers, dtype)
        self.leaves[uid] = Leaf(uid, Kind.CONSTANT, value.shape, dtype, value=value)
        return uid

    def source(self, uid: str) -> tuple[FunctionRecord, int] | None:
        """The function that computes a variable, and which of its outputs that is."""
        call, _, position = uid.rpartition(_OUTPUT)
        return (self.calls[call], int(position)) if call in self.calls else None

    def scope(self, root: str) -> list[FunctionRecord]:
        """What a function is computed from, operands first unless a cycle prevents it. Blocks stay closed."""

        def producers(uid: str) -> list[str]:
            return [found[0].uid for x in self.calls[uid].inputs if (found := self.source(x))]

        return [self.calls[uid] for uid in postorder([root], producers)]

    def walk(self, root: str | None = None) -> list[FunctionRecord | Leaf]:
        """Everything, in an order that depends only on the graph. Parameters come as `Function.parameters` has them."""

        def children(uid: str) -> list[str]:
            if (call := self.calls.get(uid)) is None:
                return []
            inner = [call.body.root] if call.body else []
            return inner + [found[0].uid if (found := self.source(x)) else x for x in call.arguments]

        return [self.calls.get(uid) or self.leaves[uid] for uid in postorder([root or self.root], children)]


@contextmanager
def interpreting() -> Iterator[None]:
    """Report a missing or ill-typed entry of a model as damage, wherever it is first used."""
    try:
        yield
    except PlaitError:
        raise
    except KeyError as error:
        raise damaged(f"the model lacks {error.args[0]!r}") from None
    except (ArithmeticError, AssertionError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise damaged("a part of the model is not of the kind that is expected") from error


def typed(entry: object, kind: type[_Entry]) -> _Entry:
    """For an entry that loading would only pass on, so that the wrong type would not show until later."""
    if not isinstance(entry, kind):
        raise damaged(f"it has an entry of type {type(entry).__name__} in place of {kind.__name__}")
    return entry


def from_dictionary(dictionary: Mapping[str, Any]) -> StoredModel:
    if "Learners" in dictionary:
        raise DataError("it is a trainer's state, not a model", hint="The model is in the file without '.ckp'.")
    if str(dictionary.get("type")) != _COMPOSITE:
        raise DataError("the file is truncated, or it holds something other than a model")
    with interpreting():
        leaves = [_read_leaf(entry) for entry in dictionary["inputs"]]
        calls = [_read_call(entry) for entry in dictionary["primitive_functions"]]
        model = StoredModel(
            dictionary["root"], _name(dictionary), {x.uid: x for x in leaves}, {x.uid: x for x in calls}
        )
        if len(model.leaves.keys() | model.calls.keys()) != len(leaves) + len(calls):
            raise damaged("two parts of the model have one uid")
        _modernise(model, dictionary)
        if dictionary.get(VERSION_KEY) == 1:
            _keep_tables_whole(model)
    return model


def _modernise(model: StoredModel, dictionary: Mapping[str, Any]) -> None:
    """Supply what the first releases of CNTK 2 left out, or kept elsewhere."""
    for uid, state in dictionary.get("state", {}).items():
        model.calls[uid].attributes.update(rngSeed=state["rng_seed"], rngOffset=state["rng_offset"])
    for entry in dictionary["primitive_functions"]:
        call = model.calls[entry["uid"]]
        if call.op is Op.BatchNormalization and entry["version"] < _SAMPLE_COUNT_SINCE:
            call.inputs.append(model.add_constant(f"{call.uid}_count", 0, FLOAT32))


def _keep_tables_whole(model: StoredModel) -> None:
    """Plait 0.1 took a softmax over a whole table, as `plait` does, where CNTK takes one for each row."""
    readers: dict[str, list[str]] = {}
    for call in model.calls.values():
        for uid in call.inputs:
            readers.setdefault(found[0].uid if (found := model.source(uid)) else uid, []).append(call.uid)
    with_axes = [leaf.uid for leaf in model.leaves.values() if leaf.axes]
    has_samples = set(postorder(with_axes, lambda uid: readers.get(uid, [])))
    for call in model.calls.values():
        if call.op in (Op.Softmax, Op.LogSoftmax, Op.Hardmax) and call.uid not in has_samples:
            call.dialect = Dialect.PLAIT


def _name(entry: Mapping[str, Any]) -> str:
    return typed(entry.get("name", ""), str)


def _read_leaf(entry: Mapping[str, Any]) -> Leaf:
    kind, shape, axes = _KINDS[entry["kind"]], tuple(entry["shape"]), tuple(reversed(entry["dynamic_axis"]))
    value = entry["value"] if kind in (Kind.PARAMETER, Kind.CONSTANT) else None
    if value is not None and _EXACT_VALUE in entry:
        quotients, remainders = entry[_EXACT_VALUE].astype(INT64)
        value = np.asarray(quotients * _HALF + remainders)
    if value is not None and value.shape != shape:
        raise damaged(f"a {kind.value.lower()} of shape {shape} holds a value of shape {value.shape}")
    return Leaf(
        entry["uid"],
        kind,
        None if shape == UNKNOWN_SHAPE else shape,
        _DISCRETE[entry[_DTYPE]] if _DTYPE in entry else dtype_of(entry["data_type"]),
        None if _UNKNOWN_AXES in axes else axes,
        _name(entry),
        bool(entry["is_sparse"]),
        bool(entry["needs_gradient"]),
        value,
        dialect=_dialect(entry),
        literal=typed(entry.get(_LITERAL, ""), str),
    )


def _dialect(entry: Mapping[str, Any]) -> Dialect:
    return Dialect(entry.get(_DIALECT, Dialect.CNTK))


def _read_call(entry: Mapping[str, Any]) -> FunctionRecord:
    call = FunctionRecord(entry["uid"], None, list(entry["inputs"]), name=_name(entry), dialect=_dialect(entry))
    if entry["type"] == _USER_DEFINED:
        if entry.get("native"):
            raise UnsupportedError(f"{call.uid} comes from a native plug-in, and those are not supported")
        call.attributes = dict(entry["user_defined_state"])
        return call
    if entry["op"] not in _KNOWN_CODES:
        raise UnsupportedError(f"it uses operation number {entry['op']}, which this Plait does not know")
    call.op, call.attributes = Op(entry["op"]), dict(entry["attributes"])
    if call.op is Op.Block:
        root, placeholders = entry["block_function_composite"]["root"], list(entry[f"{_ARGUMENTS}_keys"])
        call.body = Body(typed(entry["block_function_op_name"], str), root, placeholders)
        values = entry[f"{_ARGUMENTS}_values"]
        if sorted(call.arguments) != sorted(values):
            raise damaged("a block's inputs differ from its arguments")
        # CNTK reorders the map when a value is given twice, so only the map says which placeholder takes which.
        call.inputs[len(call.inputs) - len(values) :] = values
        for position, placeholder, value in entry.get(_UNREAD, ()):
            call.inputs.insert(len(call.inputs) - len(placeholders) + position, value)
            placeholders.insert(position, placeholder)
    return call


def to_dictionary(model: StoredModel) -> dict[str, Any]:
    return {
        VERSION_KEY: _MODEL_VERSION,
        **_composite(model.root, model.name),
        "inputs": [_write_leaf(leaf) for leaf in model.leaves.values()],
        "primitive_functions": [_write_call(call) for call in model.calls.values()],
    }


def _header(kind: str, version: int, uid: str, name: str) -> dict[str, Any]:
    return {"type": kind, "version": version, "uid": uid, **({"name": name} if name else {})}


def _composite(root: str, name: str = "") -> dict[str, Any]:
    return {**_header(_COMPOSITE, 3, f"{_COMPOSITE}_{root}", name), "root": root}


def _write_leaf(leaf: Leaf) -> dict[str, Any]:
    is_discrete = leaf.dtype is not None and leaf.dtype.kind != "f"
    dtype = FLOAT32 if is_discrete else leaf.dtype
    entry = {
        **_header("Variable", 1, leaf.uid, leaf.name),
        "kind": _KIND_CODES[leaf.kind],
        "data_type": DTYPE_CODES[dtype],
        "shape": Shape(UNKNOWN_SHAPE if leaf.shape is None else leaf.shape),
        "dynamic_axis": [_UNKNOWN_AXES] if leaf.axes is None else leaf.axes[::-1],
        "is_sparse": leaf.is_sparse,
        "needs_gradient": leaf.needs_gradient,
        _DIALECT: int(leaf.dialect),
    }
    if is_discrete:
        entry[_DTYPE] = str(leaf.dtype)
    if leaf.literal:
        entry[_LITERAL] = leaf.literal
    if leaf.value is not None:
        entry["value"] = np.asarray(leaf.value, dtype)
        if is_discrete and np.any(np.abs(entry["value"]) >= 2**24):
            entry[_EXACT_VALUE] = np.array(np.divmod(leaf.value.astype(INT64), _HALF), FLOAT64)
    return entry


def _write_call(call: FunctionRecord) -> dict[str, Any]:
    if call.op is None:
        entry = _header(_USER_DEFINED, 0, call.uid, call.name)
        return {**entry, "inputs": call.inputs, "native": False, "user_defined_state": call.attributes}
    entry = _header(_PRIMITIVE, 24, call.uid, call.name)
    entry |= {"op": int(call.op), "inputs": call.inputs, "attributes": call.attributes, _DIALECT: int(call.dialect)}
    if (body := call.body) is not None:
        bindings = [(n, *pair) for n, pair in enumerate(zip(body.placeholders, call.arguments, strict=True))]
        keys, values = ([x[part] for x in bindings if x[1] not in body.unread] for part in (1, 2))
        entry |= {
            "inputs": [*call.inputs[: len(call.inputs) - len(bindings)], *values],
            "block_function_op_name": body.op_name,
            "block_function_composite": _composite(body.root),
            f"{_ARGUMENTS}_keys": keys,
            f"{_ARGUMENTS}_values": values,
            **({_UNREAD: [x for x in bindings if x[1] in body.unread]} if body.unread else {}),
        }
    return entry
