"""What `==` and `!=` answer when they are given a variable."""

from __future__ import annotations

from typing import NoReturn

from plait._src.base.errors import ArgumentError, entry_point


class Identity:
    """Whether two things are one object, which is what lists and dicts ask.

    It serves as a bool, except as an operand: there `ids != 0` was meant for each element, and would be one True.
    """

    def __init__(self, answer: bool) -> None:
        self._answer = answer

    def __bool__(self) -> bool:
        return self._answer

    def __eq__(self, other: object) -> bool:
        return other == self._answer

    def __hash__(self) -> int:
        return hash(self._answer)

    def __radd__(self, count: int) -> int:
        return count + self._answer

    @entry_point
    def __rsub__(self, other: object) -> NoReturn:
        self.refuse_as_operand()

    def __repr__(self) -> str:
        return repr(self._answer)

    def refuse_as_operand(self) -> NoReturn:
        raise ArgumentError(
            "== and != only say whether two variables are one object, and do not compare their elements",
            hint="Write equal(a, b) or not_equal(a, b).",
        )
