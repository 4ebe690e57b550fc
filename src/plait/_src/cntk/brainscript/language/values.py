"""BrainScript's values, and the machine that computes them.

Numbers, strings and Booleans are Python's. Evaluation is written as generators, which yield what they need: a `Thunk`,
or another such generator. `run` keeps them on a stack of its own, so no network is too deep for Python's.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from plait._src.cntk.brainscript.config.text import ConfigError
from plait._src.cntk.brainscript.language.sites import Place, Site, suggestion

MOST_STEPS = 2_000_000
"""ResNet-152 takes under a twentieth of these."""
MOST_WAITING = 200_000
MOST_ELEMENTS = 1_000_000
"""Of one array or one string."""
_ELEMENTS_IN_A_STEP = 64
_LONGEST_PATH = 240

Steps: TypeAlias = Generator[Any, Any, Any]


class Thunk:
    """A value that is computed on first use. `path` is the name that it has, and that a node made by it gets."""

    __slots__ = ("is_running", "path", "site", "start", "value")

    def __init__(self, start: Callable[[], Steps] | None, site: Site | None = None, path: str = "") -> None:
        self.start, self.site, self.path, self.is_running = start, site, path, False
        self.value: Any = None

    @staticmethod
    def of(value: Any) -> Thunk:
        thunk = Thunk(None)
        thunk.value = value
        return thunk

    def parts(self) -> list[Thunk]:
        """What `a:b:c` is written as, with none of it evaluated. Anything else is one part."""
        return [self]


Argument: TypeAlias = Callable[[str], Thunk]
"""Makes an argument's thunk from its path, which depends on what the function calls the parameter."""


def given(value: Any) -> Argument:
    thunk = value if isinstance(value, Thunk) else Thunk.of(value)
    return lambda _: thunk


def extend(path: str, part: str) -> str:
    """The path of a member, or of an element such as "[0]". Very long ones lose their middle."""
    path = path + part if part[:1] in ("[", "") or not path else f"{path}.{part}"
    return path if len(path) <= _LONGEST_PATH else f"{path[: _LONGEST_PATH // 3]}...{path[-_LONGEST_PATH // 3 :]}"


class Value:
    kind: ClassVar[str]
    """What messages call it."""


class Tensor(Value):
    """The base of the library's nodes, for which operators mean operations."""

    kind = "a node"


@dataclass(eq=False, repr=False)
class Array(Value):
    kind = "an array"
    items: Sequence[Thunk]
    first: int = 0

    @staticmethod
    def of(values: Iterable[Any]) -> Array:
        return Array([Thunk.of(value) for value in values])


def as_array(value: Any) -> Array:
    return value if isinstance(value, Array) else Array.of([value])


def flattened(value: Any, site: Site) -> Steps:
    """The values in an array and in the arrays within it, or else the value alone."""
    found, visited = [], 0
    # Iterators, so that the elements of a long array are made one by one, within the limit on steps.
    pending = [iter([Thunk.of(value)])]
    while pending:
        if (thunk := next(pending[-1], None)) is None:
            pending.pop()
            continue
        item = yield thunk
        if isinstance(item, Array):
            check_length(visited := visited + len(item.items), site)
            pending.append(iter(item.items))
        else:
            found.append(item)
    return found


def check_length(count: float, site: Site) -> None:
    if count > MOST_ELEMENTS:
        raise site.error(f"an array may have {MOST_ELEMENTS:,} elements, and this would have {count:,.0f}")


class HasMembers(Value):
    def names(self) -> Collection[str]:
        raise NotImplementedError

    def member(self, name: str) -> Thunk:
        raise NotImplementedError

    def find(self, name: str) -> Thunk | None:
        return self.member(name) if name in self.names() else None

    def require(self, name: str, site: Site) -> Thunk:
        if (thunk := self.find(name)) is None:
            names = self.names()
            listed = f"It has {', '.join(names)}." if 0 < len(names) <= 12 else ""
            raise site.error(f"{self.kind} has no member {name!r}", suggestion(name, names) or listed)
        return thunk


@dataclass(eq=False, repr=False)
class Record(HasMembers):
    kind = "a record"
    members: dict[str, Thunk]
    around: Callable[[str], Thunk | None] = lambda _: None
    """Finds a name in the scopes where the record was written. As in CNTK, those count as its members too."""

    def find(self, name: str) -> Thunk | None:
        return self.members.get(name) or self.around(name)

    def names(self) -> Collection[str]:
        return self.members

    def member(self, name: str) -> Thunk:
        return self.members[name]


class Procedure(Value):
    """Anything that can be called."""

    kind = "a function"
    name: str
    made_at: Place | None = None
    """For a layer of the library, the user's call that made it."""

    def call(self, positional: Sequence[Argument], named: Mapping[str, Argument], site: Site, path: str) -> Steps:
        raise NotImplementedError

    def check_arguments(
        self, required: Sequence[str], optional: Collection[str], count: int, named: Iterable[str], site: Site
    ) -> None:
        title = site.callee or self.name
        for name in named:
            if name not in optional:
                if name in required:
                    raise site.error(f"{name!r} is a positional parameter of {title}", "Pass it without its name.")
                accepted = f"it has {', '.join(optional)}" if optional else "it has none"
                raise site.error(f"{title} has no optional parameter {name!r}", suggestion(name, optional), [accepted])
        if count != len(required):
            wanted = f"{len(required)} positional argument{'s' * (len(required) != 1)}"
            raise site.error(
                f"{title} takes {wanted} ({', '.join(required)}), and is given {count}".replace(" ()", ""),
                "Optional parameters are passed by name." if optional and count > len(required) else "",
            )


@dataclass(eq=False, repr=False)
class Composition(Procedure):
    """Applies each of `functions` to the result of the one before."""

    functions: Sequence[Procedure]
    name: str = "a composed function"
    link: str = ""
    """What each result adds to the path of the next. Without it, that is the name of the parameter that takes it."""

    def call(self, positional: Sequence[Argument], named: Mapping[str, Argument], site: Site, path: str) -> Steps:
        if not self.functions:
            self.check_arguments(["x"], (), len(positional), named, site)
            return (yield positional[0](path))
        if len(positional) == 1:
            positional = [given(positional[0](extend(path, "x")))]

        def through(last: int, path: str) -> Steps:
            function = self.functions[last]
            inner = Site(function.made_at or site.place, site if function.made_at else site.caller, function.name)
            if last == 0:
                return (yield function.call(positional, named, inner, path))

            def earlier(as_parameter: str) -> Thunk:
                own = extend(path, self.link) if self.link else as_parameter
                return Thunk(lambda: through(last - 1, own), site, own)

            return (yield function.call([earlier], {}, inner, path))

        return (yield through(len(self.functions) - 1, path))


def shown(value: Any) -> str:
    """A value, for a message."""
    if isinstance(value, bool):
        return f"the Boolean {str(value).lower()}"
    if isinstance(value, float):
        return f"the number {value:g}"
    if isinstance(value, str):
        return f"the string {value[:60]!r}"
    if isinstance(value, Procedure):
        return f"the function {value.name}" if value.name.isidentifier() else value.name
    if isinstance(value, Array):
        return f"an array of {len(value.items)}" if value.items else "None"
    return str(value.kind)


def run(steps: Steps, site: Site) -> Any:
    """The result of a generator. `site` is blamed for too much work, if nothing nearer is."""
    stack: list[tuple[Steps, Thunk | None]] = [(steps, None)]
    value, work = None, 0
    while (work := work + 1) <= MOST_STEPS:
        current, owner = stack[-1]
        try:
            needed = current.send(value)
        except StopIteration as end:
            value = end.value
            work += _bulk(value) // _ELEMENTS_IN_A_STEP
            if owner is not None:
                owner.value, owner.start = value, None
            stack.pop()
            if not stack:
                return value
            continue
        value = None
        if not isinstance(needed, Thunk):
            stack.append((needed, None))
        elif needed.start is None:
            value = needed.value
        elif needed.is_running:
            raise _circular(needed, [thunk for _, thunk in stack if thunk is not None], site)
        else:
            needed.is_running = True
            stack.append((needed.start(), needed))
        if len(stack) > MOST_WAITING:
            break
    nearest = next((thunk.site for _, thunk in reversed(stack) if thunk and thunk.site), site)
    excess = (
        f"is nested over {MOST_WAITING:,} deep" if len(stack) > MOST_WAITING else f"takes over {MOST_STEPS:,} steps"
    )
    raise nearest.error(f"evaluating the network {excess}", "Check that every recursion ends.")


def _bulk(value: Any) -> int:
    """Long strings and arrays count as work, which bounds the memory that they take."""
    stored = value.items if isinstance(value, Array) else value
    return len(stored) if isinstance(stored, str | list) else 0


def _circular(thunk: Thunk, waiting: list[Thunk], site: Site) -> ConfigError:
    loop = waiting[waiting.index(thunk) :]
    written = [each for each in loop if each.site and not each.site.place.is_library] or loop
    paths = [each.path for each in written if "Args[" not in each.path] or [thunk.path]
    route = " -> ".join([*paths[:8], *["..."] * (len(paths) > 8), paths[0]])
    return (written[0].site or site).error(
        f"{paths[0]!r} is defined in terms of itself", "A recurrence must go through PastValue or FutureValue.", [route]
    )
