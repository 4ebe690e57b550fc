"""What each kind of expression means."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from plait._src.cntk.brainscript.language import syntax
from plait._src.cntk.brainscript.language.operators import on_plain_values, operand_parts, operation_for
from plait._src.cntk.brainscript.language.sites import Place, Site, suggestion
from plait._src.cntk.brainscript.language.values import (
    Argument,
    Array,
    HasMembers,
    Procedure,
    Record,
    Steps,
    Tensor,
    Thunk,
    as_array,
    check_length,
    extend,
    given,
    shown,
)

MOST_NESTED_CALLS = 10_000


class Scope:
    """Names, within those of `outer`. `caller` is the call whose body this is in."""

    __slots__ = ("caller", "names", "outer", "root")

    def __init__(self, names: dict[str, Thunk], outer: Scope | None = None, caller: Site | None = None) -> None:
        self.names, self.outer, self.caller = names, outer, caller
        self.root: Scope = outer.root if outer else self

    def _chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.outer

    def get(self, name: str) -> Thunk | None:
        for scope in self._chain():
            if name in scope.names:
                return scope.names[name]
        return None

    def find(self, name: syntax.Name) -> Thunk:
        if (thunk := self.get(name.name)) is not None:
            return thunk
        known = [each for scope in self._chain() for each in scope.names]
        what = f"class {name.name.removeprefix('new ')!r}" if name.name.startswith("new ") else f"name {name.name!r}"
        raise self.site(name).error(f"unknown {what}", suggestion(name.name, known))

    def site(self, expression: syntax.Expression, callee: str = "") -> Site:
        return Site(expression.place, self.caller, callee)

    def thunk(self, expression: syntax.Expression, path: str) -> Thunk:
        if isinstance(expression, syntax.Literal):
            return Thunk.of(expression.value)
        if isinstance(expression, syntax.Joined):
            return Joining(expression, self, path)
        return Thunk(partial(evaluate, expression, self, path), self.site(expression), path)

    def with_members(self, members: Mapping[str, syntax.Expression], path: str = "") -> Scope:
        scope = Scope({}, self, self.caller)
        scope.names.update({name: scope.thunk(value, extend(path, name)) for name, value in members.items()})
        return scope


class Joining(Thunk):
    """`a:b:c`. Any part may be an array, so an index needs the parts before it, but none after it.

    CNTK's manual says that arrays are concatenated, and its executable nests them. Only a list of named arrays, such
    as the shapes of several kernels, is written to be nested.
    """

    __slots__ = ("_done", "_expression", "_items", "_parts")

    def __init__(self, expression: syntax.Joined, scope: Scope, path: str) -> None:
        super().__init__(self.first, scope.site(expression), path)
        self._expression, self._done, self._items = expression, 0, list[Thunk]()
        self._parts = [
            Thunk(partial(evaluate, item, scope, own := extend(path, f"[{n}]")), scope.site(item), own)
            for n, item in enumerate(expression.items)
        ]

    def parts(self) -> list[Thunk]:
        return list(self._parts)

    def _lists_named_arrays(self) -> Steps:
        if not all(isinstance(item, syntax.Name | syntax.Access) for item in self._expression.items):
            return False
        for part in self._parts:
            value = yield part
            if not isinstance(value, Array) or not value.items:
                return False
        return True

    def first(self, count: float = math.inf) -> Steps:
        """An array that has at least `count` of the elements, or else all of them."""
        assert self.site is not None
        if not self._expression.spreads or (yield self._lists_named_arrays()):
            return Array(self._parts)
        while len(self._items) < count and self._done < len(self._parts):
            value = yield self._parts[self._done]
            self._items += as_array(value).items
            self._done += 1
            check_length(len(self._items), self.site)
        return Array(self._items)


@dataclass(eq=False, repr=False)
class Closure(Procedure):
    definition: syntax.Lambda
    scope: Scope
    name: str
    defaults: Mapping[str, Thunk]
    """All calls share them, so a default that is a parameter is one parameter."""
    made_at: Place | None = None

    def call(self, positional: Sequence[Argument], named: Mapping[str, Argument], site: Site, path: str) -> Steps:
        definition = self.definition
        self.check_arguments(definition.positional, definition.defaults, len(positional), named, site)
        if site.depth > MOST_NESTED_CALLS:
            raise site.error(
                f"calls are nested over {MOST_NESTED_CALLS:,} deep", f"Check that the recursion of {self.name} ends."
            )
        arguments: dict[str, Argument] = {
            **{name: given(default) for name, default in self.defaults.items()},
            **dict(zip(definition.positional, positional, strict=True)),
            **named,
        }
        names = {name: argument(extend(path, name)) for name, argument in arguments.items()}
        return (yield evaluate(definition.body, Scope(names, self.scope, site), path))


def evaluate(expression: syntax.Expression, scope: Scope, path: str) -> Steps:
    return _RULES[type(expression)](expression, scope, path)


def _literal(expression: syntax.Literal, scope: Scope, path: str) -> Steps:
    return (yield Thunk.of(expression.value))


def _name(expression: syntax.Name, scope: Scope, path: str) -> Steps:
    return (yield scope.find(expression))


def _record(expression: syntax.Members, scope: Scope, path: str) -> Steps:
    return (yield Thunk.of(Record(scope.with_members(expression.members, path).names, scope.get)))


def _lambda(expression: syntax.Lambda, scope: Scope, path: str) -> Steps:
    # What a layer returns is known to its user by the call that made the layer.
    maker = scope.caller if expression.place.is_library else None
    while maker is not None and maker.place.is_library:
        maker = maker.caller
    name, made_at = (maker.callee, maker.place) if maker else (expression.name, None)
    defaults = {key: scope.thunk(default, extend(path, key)) for key, default in expression.defaults.items()}
    return (yield Thunk.of(Closure(expression, scope, name, defaults, made_at)))


def _call(expression: syntax.CallExpression, scope: Scope, path: str) -> Steps:
    function = yield evaluate(expression.function, scope, path)
    if not isinstance(function, Procedure):
        raise scope.site(expression).error(
            f"only a function can be called, and this is {shown(function)}",
            "A bracket after a value calls it, even on the next line.",
        )
    positional = [partial(scope.thunk, argument) for argument in expression.positional]
    named = {name: partial(scope.thunk, argument) for name, argument in expression.named.items()}
    written = expression.function
    name = written.name if isinstance(written, syntax.Name | syntax.Access) else function.name
    return (yield function.call(positional, named, scope.site(expression, name), path))


def _access(expression: syntax.Access, scope: Scope, path: str) -> Steps:
    return (yield (yield _member(expression, scope, path)))


def _member(expression: syntax.Access, scope: Scope, path: str) -> Steps:
    """Its thunk."""
    record = yield evaluate(expression.record, scope, path)
    if not isinstance(record, HasMembers):
        raise scope.site(expression).error(f"{shown(record)} has no members, so none named {expression.name!r}")
    return record.require(expression.name, scope.site(expression))


def _whole_number(expression: syntax.Expression, scope: Scope, path: str, what: str) -> Steps:
    value = yield evaluate(expression, scope, path)
    if not isinstance(value, float) or not value.is_integer():
        raise scope.site(expression).error(f"{what} must be a whole number, and this is {shown(value)}")
    return int(value)


def _index(expression: syntax.Index, scope: Scope, path: str) -> Steps:
    written, path = expression.array, extend(path, "_vector")
    if isinstance(written, syntax.Access):
        thunk = yield _member(written, scope, path)
    else:
        thunk = scope.find(written) if isinstance(written, syntax.Name) else scope.thunk(written, path)
    index = yield _whole_number(expression.index, scope, path, "an index")
    value = yield thunk.first(index + 1) if isinstance(thunk, Joining) and index >= 0 else thunk
    array = as_array(value)
    if not 0 <= index - array.first < len(array.items):
        bounds = f"runs from {array.first} to {array.first + len(array.items) - 1}" if array.items else "is empty"
        problem = f"the array {bounds}" if array is value else f"this is {shown(value)}, not an array"
        raise scope.site(expression).error(f"there is no element {index:g}: {problem}")
    return (yield array.items[index - array.first])


def _joined(expression: syntax.Joined, scope: Scope, path: str) -> Steps:
    return (yield scope.thunk(expression, path))


class _Elements(Sequence[Thunk]):
    """Those of a generated array, which cost nothing until they are used."""

    def __init__(self, function: Procedure, indices: range, site: Site, path: str) -> None:
        self._function, self._indices, self._site, self._path = function, indices, site, path
        self._made: dict[int, Thunk] = {}

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, position: Any) -> Any:
        if (index := self._indices[position]) not in self._made:
            path = extend(self._path, f"[{index}]")
            start = partial(self._function.call, [given(float(index))], {}, self._site, path)
            self._made[index] = Thunk(start, self._site, path)
        return self._made[index]


def _generated(expression: syntax.Generated, scope: Scope, path: str) -> Steps:
    first = yield _whole_number(expression.first, scope, path, "the first index of an array")
    last = yield _whole_number(expression.last, scope, path, "the last index of an array")
    function, site = (yield evaluate(expression.element, scope, path)), scope.site(expression)
    if not isinstance(function, Procedure):
        raise site.error(f"the elements of an array come from a function of the index, and this is {shown(function)}")
    check_length(float(last) - first + 1, site)
    return Array(_Elements(function, range(first, max(last + 1, first)), site, path), first)


def _operation(name: str, operands: Sequence[Any], expression: syntax.Expression, scope: Scope, path: str) -> Steps:
    function = yield scope.root.names[name]
    return (yield function.call(list(map(given, operands)), {}, scope.site(expression), path))


def _choice(expression: syntax.Choice, scope: Scope, path: str) -> Steps:
    condition = yield evaluate(expression.condition, scope, extend(path, "if"))
    if isinstance(condition, bool):
        return (yield evaluate(expression.if_true if condition else expression.if_false, scope, path))
    if not isinstance(condition, Tensor):
        raise scope.site(expression.condition).error(
            f"the condition of an if must be true, false or a node, and this is {shown(condition)}"
        )
    branches = {"then": expression.if_true, "else": expression.if_false}
    operands = [condition, *(scope.thunk(branch, extend(path, part)) for part, branch in branches.items())]
    return (yield _operation("_If", operands, expression, scope, path))


def _operator(expression: syntax.Operator, scope: Scope, path: str) -> Steps:
    parts, operands = operand_parts(expression.symbol, len(expression.operands)), []
    for operand, part in zip(expression.operands, parts, strict=True):
        operands.append((yield evaluate(operand, scope, extend(path, part))))
    if (name := operation_for(expression.symbol, operands)) is not None:
        return (yield _operation(name, operands, expression, scope, path))
    return on_plain_values(expression.symbol, operands, scope.site(expression))


_RULES: dict[type[syntax.Expression], Callable[[Any, Scope, str], Steps]] = {
    syntax.Access: _access,
    syntax.CallExpression: _call,
    syntax.Choice: _choice,
    syntax.Generated: _generated,
    syntax.Index: _index,
    syntax.Joined: _joined,
    syntax.Lambda: _lambda,
    syntax.Literal: _literal,
    syntax.Members: _record,
    syntax.Name: _name,
    syntax.Operator: _operator,
}
