"""The tree that the parser builds."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.cntk.brainscript.language.sites import Place


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    place: Place


@dataclass(frozen=True, eq=False, repr=False)
class Literal(Expression):
    value: float | str | bool


@dataclass(frozen=True, eq=False, repr=False)
class Name(Expression):
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Members(Expression):
    members: dict[str, Expression]


@dataclass(frozen=True, eq=False, repr=False)
class Lambda(Expression):
    name: str
    positional: tuple[str, ...]
    defaults: dict[str, Expression]
    body: Expression


@dataclass(frozen=True, eq=False, repr=False)
class CallExpression(Expression):
    function: Expression
    positional: tuple[Expression, ...]
    named: dict[str, Expression]


@dataclass(frozen=True, eq=False, repr=False)
class Access(Expression):
    record: Expression
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Index(Expression):
    array: Expression
    index: Expression


@dataclass(frozen=True, eq=False, repr=False)
class Operator(Expression):
    symbol: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Joined(Expression):
    """`a:b:c`, in which arrays are spread out, or `[| a, b, c |]`, in which they are not."""

    items: tuple[Expression, ...]
    spreads: bool


@dataclass(frozen=True, eq=False, repr=False)
class Generated(Expression):
    """An array of `element(i)`, for i from `first` to `last`."""

    first: Expression
    last: Expression
    element: Expression


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Expression):
    condition: Expression
    if_true: Expression
    if_false: Expression
