"""From text to a tree, with `include` pasting tokens on the way."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from plait._src.base.text import decoded, marks_as_blanks, text_stream
from plait._src.cntk.brainscript.config.text import ConfigError, Text
from plait._src.cntk.brainscript.language import syntax
from plait._src.cntk.brainscript.language.sites import Place
from plait._src.cntk.brainscript.language.syntax import Expression

MOST_TOKENS = 1_000_000
MOST_INCLUDES = 1000
MOST_FILE_BYTES = 2**24
_LIBRARY_FILE = "CNTK.core.bs"
"""Always in scope, so including it adds nothing."""
_OPERANDS = {"NUMBER", "STRING", "NAME", "TRUE", "FALSE", "IF", "NEW", "ARRAY", "BARRED", "NOT", "PLUS", "MINUS"}
_OPERATORS = {"ARROW", "FORWARD", "BACKWARD", "OR", "XOR", "AND", "EQUAL", "UNEQUAL", "AT_MOST", "AT_LEAST", "LESS"}
_OPERATORS |= {"MORE", "PLUS", "MINUS", "TIMES", "OVER", "EACH_TIMES", "POWER", "REMAINDER", "DOT", "COLON"}
_BRACKETS = {"LPAR", "SQUARE", "CURLY"}

_Member = tuple["_Word", Any]


class _Word(Token):
    __slots__ = ("place",)
    place: Place


def _error(message: str, place: Place, hint: str = "", notes: Iterable[str] = ()) -> ConfigError:
    return ConfigError(message, place.position, hint=hint, notes=notes)


def _distinct(pairs: Iterable[_Member], what: str) -> dict[str, Any]:
    found: dict[str, _Member] = {}
    for name, value in pairs:
        if name in found:
            raise _error(
                f"the {what} {name.value!r} appears twice", name.place, notes=[f"first at {found[name][0].place}"]
            )
        found[name.value] = name, value
    return {name: value for name, (_, value) in found.items()}


@v_args(inline=True)
class _Tree(Transformer[Token, Any]):
    """The grammar's rules, by name."""

    def members(self, *members: _Member) -> dict[str, Expression]:
        return _distinct(members, "member")

    def value_member(self, name: _Word, value: Expression) -> _Member:
        return name, value

    def function_member(self, name: _Word, parameters: dict[str, Any], body: Expression) -> _Member:
        required = tuple(key for key, default in parameters.items() if default is None)
        defaults = {key: default for key, default in parameters.items() if default is not None}
        return name, syntax.Lambda(name.place, name.value, required, defaults, body)

    def array_member(self, name: _Word, index: _Word, first: Expression, last: Expression, *rest: Any) -> _Member:
        """`rest` is the body, after the parameters if the elements are functions."""
        body = self.function_member(name, *rest)[1] if len(rest) == 2 else rest[0]
        element = syntax.Lambda(name.place, name.value, (index.value,), {}, body)
        return name, syntax.Generated(name.place, first, last, element)

    def parameters(self, *parameters: _Member) -> dict[str, Any]:
        return _distinct(parameters, "parameter")

    def parameter(self, name: _Word, default: Expression | None = None) -> _Member:
        return name, default

    def function(self, parameter: Expression, arrow: _Word, body: Expression) -> Expression:
        if not isinstance(parameter, syntax.Name):
            raise _error("the left side of => must be one name", arrow.place, "Put brackets around the function.")
        return syntax.Lambda(parameter.place, f"{parameter.name} => ...", (parameter.name,), {}, body)

    def joined(self, *items: Expression) -> Expression:
        return syntax.Joined(items[0].place, items, spreads=True)

    def listed(self, bracket: _Word, *items: Expression) -> Expression:
        return syntax.Joined(bracket.place, items, spreads=False)

    def infix(self, left: Expression, symbol: _Word, right: Expression) -> Expression:
        return syntax.Operator(symbol.place, symbol.value, (left, right))

    def prefix(self, symbol: _Word, operand: Expression) -> Expression:
        return syntax.Operator(symbol.place, symbol.value, (operand,))

    def access(self, record: Expression, name: _Word) -> Expression:
        return syntax.Access(name.place, record, name.value)

    def index(self, array: Expression, bracket: _Word, index: Expression) -> Expression:
        return syntax.Index(bracket.place, array, index)

    def call(self, function: Expression, *arguments: Expression | _Member) -> Expression:
        positional = tuple(x for x in arguments if isinstance(x, Expression))
        named = _distinct((x for x in arguments if isinstance(x, tuple)), "argument")
        return syntax.CallExpression(function.place, function, positional, named)

    named_argument = value_member

    def number(self, word: _Word) -> Expression:
        return syntax.Literal(word.place, float(word))

    def string(self, word: _Word) -> Expression:
        return syntax.Literal(word.place, word[1:-1])

    def boolean(self, word: _Word) -> Expression:
        return syntax.Literal(word.place, word == "true")

    def name(self, word: _Word) -> Expression:
        return syntax.Name(word.place, word.value)

    def record(self, bracket: _Word, members: dict[str, Expression]) -> Expression:
        return syntax.Members(bracket.place, members)

    def choice(self, word: _Word, condition: Expression, if_true: Expression, if_false: Expression) -> Expression:
        return syntax.Choice(word.place, condition, if_true, if_false)

    def new(self, name: _Word, settings: Expression) -> Expression:
        return syntax.CallExpression(name.place, syntax.Name(name.place, f"new {name}"), (settings,), {})

    def generated(self, word: _Word, first: Expression, last: Expression, element: Expression) -> Expression:
        return syntax.Generated(word.place, first, last, element)


@functools.cache
def _lark() -> Lark:
    grammar = decoded(files(__package__).joinpath("grammar.lark").read_bytes())
    starts = ["expression", "members"]
    return Lark(grammar, parser="lalr", lexer="basic", start=starts, transformer=_Tree(), maybe_placeholders=False)


def _words(text: Text, is_library: bool) -> Iterator[_Word]:
    try:
        for token in _lark().lex(text.string):
            word = _Word(token.type, token.value)
            assert isinstance(word, _Word)
            word.place = Place(text, token.start_pos or 0, is_library)
            yield word
    except UnexpectedCharacters as error:
        problem = "this string has no closing quote" if error.char in "\"'" else f"{error.char!r} has no meaning here"
        hint = "Variables are not replaced in an included file; make a member of the value." * (error.char == "$")
        raise _error(problem, Place(text, error.pos_in_stream or 0), hint) from None


def _included(name: _Word, folders: Sequence[Path]) -> tuple[Path, Text]:
    written = name[1:-1].replace("\\", "/")
    try:
        # Where the path leads nowhere, CNTK seeks the file's bare name.
        for path in (folder / each for each in (written, Path(written).name) for folder in folders):
            if path.is_file():
                if path.stat().st_size > MOST_FILE_BYTES:
                    raise _error(f"{written!r} is over the limit of {MOST_FILE_BYTES:,} bytes", name.place)
                with text_stream(io.BytesIO(marks_as_blanks(path.read_bytes()))) as file:
                    return path.resolve(), Text.of(file.read(), str(path))
    except (OSError, ValueError) as error:
        raise _error(f"cannot include {written!r}: {error}", name.place) from None
    searched = ", ".join(dict.fromkeys(repr(str(folder)) for folder in folders))
    raise _error(f"there is no file {written!r} to include", name.place, notes=[f"it was sought in {searched}"])


def _with_includes(text: Text, folders: Sequence[str], is_library: bool) -> Iterator[_Word]:
    open_files: dict[Path | None, Iterator[_Word]] = {None: _words(text, is_library)}
    count = 0
    while open_files:
        current, words = next(reversed(open_files.items()))
        if (word := next(words, None)) is None:
            del open_files[current]
        elif word.type != "NAME" or word != "include":
            yield word
        elif (name := next(words, None)) is None or name.type != "STRING":
            raise _error("include must be followed by a file's name in quotes", word.place)
        elif not name[1:-1].endswith(_LIBRARY_FILE):
            path, content = _included(name, [Path(), *map(Path, folders), *([current.parent] if current else [])])
            if path in open_files:
                route = " -> ".join(each.name for each in [*open_files, path] if each)
                raise _error(f"{path.name} includes itself", name.place, notes=[route])
            if (count := count + 1) > MOST_INCLUDES:
                raise _error(f"a network may include files {MOST_INCLUDES:,} times at most", name.place)
            open_files[path] = _words(content, is_library)


def _accepted(kinds: set[str]) -> str:
    groups = []
    if "NUMBER" in kinds:
        groups, kinds = ["a value"], kinds - _OPERANDS - _BRACKETS
    elif "TIMES" in kinds:
        groups, kinds = ["an operator"], kinds - _OPERATORS - _BRACKETS
    special = {"NAME": "a name", "$END": "the end"}
    groups += sorted(special.get(kind) or f"'{_lark().get_terminal(kind).pattern.value}'" for kind in kinds)
    return " or ".join(filter(None, [", ".join(groups[:-1]), *groups[-1:]]))


def _parse(text: Text, start: str, folders: Sequence[str], is_library: bool) -> Any:
    parser: Any = _lark().parse_interactive(start=start)
    place, found = Place(text, 0), ""
    try:
        for count, word in enumerate(_with_includes(text, folders, is_library)):
            place, found = word.place, f"{word.value[:60]!r}"
            if count > MOST_TOKENS:
                raise _error(f"a network's text may have {MOST_TOKENS:,} words and signs at most", place)
            parser.feed_token(word)
        found = "the end of the text"
        return parser.feed_eof()
    except UnexpectedToken:
        raise _error(f"found {found} where BrainScript needs {_accepted(parser.accepts())}", place) from None


def parse_expression(text: Text, folders: Sequence[str] = ()) -> Expression:
    """Included files are sought in the working folder, then in `folders`, then beside the file that includes them."""
    expression: Expression = _parse(text, "expression", folders, is_library=False)
    return expression


def parse_library(text: Text) -> dict[str, Expression]:
    """Definitions whose errors are reported at the user's call of them."""
    members: dict[str, Expression] = _parse(text, "members", (), is_library=True)
    return members
