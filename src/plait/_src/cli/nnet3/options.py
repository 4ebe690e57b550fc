"""Kaldi's way of writing options, on top of click."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import click

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.base.messages import excerpt
from plait._src.base.text import NOT_TEXT, decoded
from plait._src.cli.summary import printable
from plait._src.kaldi.locations import input_stream

_Command = TypeVar("_Command", bound=Callable[..., Any])
Decorator = Callable[[_Command], _Command]

_OPTIMIZATIONS = (
    "allocate-from-other allow-left-merge allow-right-merge backprop-in-place consolidate-model-update convert-addition"
    " extend-matrices initialize-undefined move-sizing-commands optimize optimize-row-ops propagate-in-place"
    " remove-assignments snip-row-ops split-row-ops"
)
_DEVICE_USES = click.Choice(["yes", "no", "optional", "wait", "true", "false"])


class _Number(click.types.FloatParamType):
    def __init__(self, least: float = -math.inf, most: float = math.inf) -> None:
        self._least, self._most = least, most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = float(super().convert(value, param, ctx))
        if not math.isfinite(number) or not self._least <= number <= self._most:
            self.fail(f"{value} is not a finite number from {self._least:g} to {self._most:g}.", param, ctx)
        return number


def read_text(location: str) -> str:
    """A file, standard input or a command's output, named on the command line."""
    with input_stream(location, may_run=True) as stream:
        return decoded(stream.read())


def log(message: str, origin: str = "") -> None:
    click.echo(f"LOG ({click.get_current_context().info_name}{origin}) {printable(message)}", err=True)


class KaldiCommand(click.Command):
    """Options come first, as `--name=value`, and a bare one is true. `--config=FILE` reads more, one on each line."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.epilog = "As in Kaldi, options come before the arguments and are written --name=value."
        meaning = "Read options from a file. Those on the command line take precedence."
        self.params.append(click.Option(["--config"], metavar="FILE", expose_value=False, help=meaning))
        for name, kind in (("--verbose", int), ("--print-args", bool)):
            self.params.append(click.Option([name], type=kind, expose_value=False, hidden=True))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        count = next((n for n, word in enumerate(args) if word == "--" or not word.startswith(("--", "-h"))), len(args))
        options, rest = [self._normal(word) for word in args[:count]], args[count:]
        stored = [line for word in options if word.startswith("--config=") for line in self._stored(word[9:])]
        if "--print-args=true" in [*stored, *options]:
            click.echo(printable(" ".join([ctx.command_path, *args])), err=True)
        return super().parse_args(ctx, [*stored, *options, *["--"] * (rest[:1] != ["--"]), *rest])

    def _normal(self, word: str) -> str:
        name, equals, value = word.partition("=")
        name = name.lower().replace("_", "-")
        known = next((option for option in self.params if name in option.opts), None)
        if known and known.type is click.BOOL:
            return f"{name}={value.strip() or 'true'}"
        if known and not equals:
            raise click.UsageError(f"{name} needs a value: write {name}=VALUE.")
        return name + equals + value.strip()

    def _stored(self, location: str) -> list[str]:
        with input_stream(location, may_run=False) as stream:
            lines = [decoded(line) for line in stream.read().splitlines()]
        options = []
        for number, line in enumerate(lines, 1):
            if "\0" in line:
                raise DataError(f"{location}:{number}: {NOT_TEXT}")
            if not (word := line.partition("#")[0].strip()):
                continue
            if not word.startswith("--") or word.startswith("--config"):
                raise DataError(f"{location}:{number}: expected --option=value, found {excerpt(word)}")
            if "|" in word:
                raise UnsupportedError(
                    f"{location}:{number}: {excerpt(word)} has a command, and Plait runs none that a file names",
                    hint="Give this option on the command line.",
                )
            options.append(self._normal(word))
        return options


def _identifier(name: str) -> str:
    return name.removeprefix("optimization.").replace("-", "_").replace(".", "_")


def option(name: str, default: Any, meaning: str, least: Any = None, most: Any = None) -> Decorator[Any]:
    """An option of the default's type. With a default of None, it is a whole number."""
    kind: Any = type(default)
    if isinstance(default, float):
        kind = _Number(-math.inf if least is None else least, math.inf if most is None else most)
    elif not isinstance(default, bool | str):
        kind = click.IntRange(least, most) if least is not None else int
    shown = default not in ("", None)
    return click.option(f"--{name}", _identifier(name), type=kind, default=default, show_default=shown, help=meaning)


def together(*decorators: Decorator[Any]) -> Decorator[Any]:
    """Several options or arguments, in this order."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _hidden(kinds: dict[str, Any], **settings: Any) -> Decorator[Any]:
    def decorate(command: _Command) -> _Command:
        for name, kind in kinds.items():
            unused = "unused_" + _identifier(name)
            command = click.option(f"--{name}", unused, type=kind, expose_value=False, hidden=True, **settings)(command)
        return command

    return decorate


def hints(kinds: dict[str, Any]) -> Decorator[Any]:
    """Options that tune Kaldi's compiler, caches or device and cannot change a result. They are ignored."""
    return _hidden(kinds)


def refused(defaults: dict[str, Any], reason: str) -> Decorator[Any]:
    """Options that are accepted only with the value that they have anyway."""

    def refuse(context: click.Context, parameter: click.Parameter, value: Any) -> None:
        if value is not None and value != defaults[parameter.opts[0][2:]]:
            raise UnsupportedError(f"{parameter.opts[0]} is not supported: {reason}")

    return _hidden({name: type(default) for name, default in defaults.items()}, callback=refuse)


def computation_options(command: _Command) -> _Command:
    """What all the commands that run a network accept."""
    tuning = {f"optimization.{name}": bool for name in _OPTIMIZATIONS.split()}
    tuning |= {"optimization.memory-compression-level": int, "use-gpu": _DEVICE_USES}  # type: ignore[dict-item]
    traces = refused({"computation.debug": False, "debug-computation": False}, "Plait has no such trace")
    decorated: _Command = traces(hints(tuning)(command))
    return decorated


without_derivatives = hints(
    {f"optimization.{x}": int for x in ("min-deriv-time", "max-deriv-time", "max-deriv-time-relative")}
)
compiler_hints = hints({"compiler.cache-capacity": int, "compiler.use-shortcut": bool})
binary_option = option("binary", True, "Write the binary form.")
