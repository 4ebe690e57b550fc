"""Small expressions over CNTK's primitives: what an operation is written as."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from plait._src.engine.ir.types import Array
from plait._src.formats.codes import Op
from plait._src.formats.records import Body, Leaf, StoredModel, output_uid
from plait._src.model.graph.variable import Kind

_MOST_INNER_BLOCKS = 6


@dataclass(frozen=True, eq=False)
class Term:
    """A primitive, or its first output. An input is another term, an operand of the operation, or a constant."""

    op: Op
    inputs: tuple[Input, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class SecondOutput:
    of: Term


Input: TypeAlias = Term | SecondOutput | Leaf | float | Array


@dataclass(frozen=True)
class Expansion:
    """An operation that CNTK has no primitive for, as a block."""

    op_name: str
    root: Term
    attributes: dict[str, Any] = field(default_factory=dict)


def term(op: Op, *inputs: Input, **attributes: Any) -> Term:
    return Term(op, inputs, attributes)


def is_block_of(expansion: Expansion, model: StoredModel, body: Body) -> bool:
    """Whether a stored block computes exactly the expansion, however it is divided into inner blocks.

    A block with a named part is left as it is, since users may look for that name.
    """
    bound: dict[str, str] = {}

    def opened(uid: str) -> str:
        for _ in range(_MOST_INNER_BLOCKS):
            call, position = model.source(uid) or (None, 0)
            if call and call.body and not call.name:
                bound.update(zip(call.body.placeholders, call.arguments, strict=True))
                uid = output_uid(call.body.root, position)
            elif uid in bound:
                uid = bound[uid]
        return uid

    def matches(expected: Input, uid: str) -> bool:
        uid = opened(uid)
        if isinstance(expected, Leaf):
            return uid == expected.uid
        if isinstance(expected, SecondOutput):
            return False
        if not isinstance(expected, Term):
            leaf = model.leaves.get(uid)
            if leaf is None or leaf.value is None or leaf.kind is not Kind.CONSTANT or leaf.name:
                return False
            return np.array_equal(leaf.value, expected)
        call, position = model.source(uid) or (None, 0)
        if call is None or position or call.name or len(call.inputs) != len(expected.inputs):
            return False
        is_same = (call.op, call.attributes) == (expected.op, expected.attributes)
        return is_same and all(map(matches, expected.inputs, call.inputs))

    return matches(expansion.root, output_uid(body.root))
