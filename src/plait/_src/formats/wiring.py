"""A stored model's wiring, seen through its blocks and through whatever only passes a value on."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from plait._src.base.files import damaged
from plait._src.base.location import Location
from plait._src.engine.runtime.batches import Dims
from plait._src.formats import spellings
from plait._src.formats.anchors import without_anchors
from plait._src.formats.codes import Op
from plait._src.formats.records import MOST_BLOCK_NESTING, FunctionRecord, Leaf, StoredModel, output_uid
from plait._src.formats.saving import Recorder
from plait._src.model.graph.facts import location_of
from plait._src.model.graph.node import Node
from plait._src.model.graph.variable import Kind

_OVERWRITTEN = {Op.BatchNormalization: slice(3, None), Op.Assign: slice(1)}


class Result(NamedTuple):
    """An output of a stored function."""

    call: FunctionRecord
    position: int

    @property
    def uid(self) -> str:
        return output_uid(self.call.uid, self.position)


Part: TypeAlias = Leaf | Result


class Wiring:
    """With a recorder, it also knows shapes and the user's lines."""

    def __init__(self, source: Recorder | StoredModel) -> None:
        self._recorder = source if isinstance(source, Recorder) else None
        self.model = without_anchors(source.model if isinstance(source, Recorder) else source)
        items = self.model.walk()
        self.calls = [x for x in items if isinstance(x, FunctionRecord)]
        self.leaves = [x for x in items if isinstance(x, Leaf)]
        self._bound = {
            uid: meaning
            for call in self.calls
            if call.body
            for uid, meaning in zip(call.body.placeholders, call.arguments, strict=True)
        }
        self._parts: dict[str, Part] = {}
        self.names = {(role_of(x), x.name) for x in self.leaves if x.uid not in self._bound}
        overwritten = (uid for x in self.calls if x.op in _OVERWRITTEN for uid in x.inputs[_OVERWRITTEN[x.op]])
        self.overwritten = {self.part(uid).uid for uid in overwritten}

    def outputs(self) -> list[Part]:
        root = self.model.calls[self.model.root]
        innermost = root
        for _ in range(MOST_BLOCK_NESTING):
            innermost = self.model.calls[innermost.body.root] if innermost.body else innermost
        count = len(innermost.inputs) if innermost.op is Op.Combine else 1
        return [self.part(output_uid(root.uid, position)) for position in range(count)]

    def operands(self, call: FunctionRecord) -> list[Part]:
        return list(map(self.part, call.arguments))

    def part(self, uid: str) -> Part:
        if uid not in self._parts:
            self._parts[uid] = self._find(uid)
        return self._parts[uid]

    def _find(self, uid: str) -> Part:
        passed = set()
        while uid not in passed:
            passed.add(uid)
            call, position = self.model.source(uid) or (None, 0)
            if call is None and uid not in self._bound:
                return self.model.leaves[uid]
            if call is None:
                uid = self._bound[uid]
            elif call.body and call.body.op_name not in spellings.RESPELLED_BLOCKS:
                uid = output_uid(call.body.root, position)
            elif call.op is Op.Combine or call.op in spellings.PASSING:
                uid = call.inputs[position]
            else:
                return Result(call, position)
        raise damaged(f"{uid} stands for itself")

    def opened(self, part: Part) -> Part:
        if isinstance(part, Result) and part.call.body:
            return self.part(output_uid(part.call.body.root, part.position))
        return part

    def kinds_within(self, call: FunctionRecord) -> list[str]:
        parts = self.model.walk(call.body.root) if call.body else [call]
        return [spellings.kind_of(x) for x in parts if isinstance(x, FunctionRecord)]

    def before_reshaping(self, result: Result) -> Part:
        part: Part = result
        for _ in self.calls:  # A damaged file may have a cycle.
            if not isinstance(part, Result) or part.call.op not in spellings.RESHAPING:
                break
            part = self.operands(part.call)[0]
        return part

    def subject_of(self, pattern: spellings.Pattern, whole: Part) -> Part | None:
        """What the pattern's "x" stands for, if the part has that form."""
        subjects: dict[str, Part] = {}

        def fits(form: spellings.Pattern, part: Part) -> bool:
            if isinstance(form, tuple):
                operands = self.operands(part.call) if isinstance(part, Result) else []
                is_that_kind = (kind_of(part), len(operands)) == (form[0], len(form) - 1)
                return is_that_kind and all(map(fits, form[1:], operands))
            if isinstance(form, int):
                return isinstance(part, Leaf) and part.kind is Kind.CONSTANT and bool(np.all(part.value == form))
            if form == "x":
                subjects[part.uid] = part
            return True

        return subjects.popitem()[1] if fits(pattern, whole) and len(subjects) == 1 else None

    def shape(self, part: Part) -> Dims | None:
        return self._recorder.shape_of(part.uid) if self._recorder else None

    def _node(self, part: Result) -> Node | None:
        node = self._recorder.origins.get(part.call.uid) if self._recorder else None
        return node if isinstance(node, Node) else None

    def location(self, part: Part) -> Location | None:
        if isinstance(part, Leaf):
            return location_of(part.variable) if part.variable else None
        node = self._node(part)
        return node.location if node else None

    def describe(self, part: Part) -> str:
        if isinstance(part, Result):
            node = self._node(part)
            title = node.operation.title if node and part.call.op is not None else spellings.kind_of(part.call)
            return f"output {part.position} of {title}" if part.position else title
        if part.kind is Kind.CONSTANT and part.value is not None and part.value.size == 1:
            return f"the constant {part.value.ravel()[0]!s}"
        label = repr(part.name) if part.name else f"of shape {part.shape}"
        return f"the {role_of(part)} {label}"


def role_of(leaf: Leaf) -> str:
    return (Kind.INPUT if leaf.kind is Kind.PLACEHOLDER else leaf.kind).value.lower()


def kind_of(part: Part) -> str:
    return role_of(part) if isinstance(part, Leaf) else spellings.kind_of(part.call)
