"""Matching the user's data to a graph's inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from plait._src.base.errors import ArgumentError, DataError
from plait._src.base.location import Location, user_location
from plait._src.base.memos import Memo, cached_property
from plait._src.engine.ir.geometry import BATCH_SIZE, Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.sizes import Atom
from plait._src.engine.ir.types import Space
from plait._src.engine.runtime.batches import Batch, fits
from plait._src.engine.runtime.values import MinibatchData, Value, batch_for, brings_flags, ready_batch, value_of
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.describing import origin
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.histories import Histories
from plait._src.model.graph.lowering import InputForm, free_symbol, input_space, unbound_placeholder
from plait._src.model.graph.variable import Variable

_Samples: TypeAlias = tuple[tuple[InputForm, ...], dict[Atom, int]]
"""What the samples' shapes decide, whatever their number: the forms, and the sizes of the free dimensions."""


@dataclass(frozen=True, eq=False)
class Situation:
    """All that a call's data decides, apart from its numbers. `forms` selects the program."""

    geometry: Geometry
    forms: tuple[InputForm, ...]


class _Joined(NamedTuple):
    """The stream that a value was read from, and the input map that it then went through."""

    stream: str
    input_map: Mapping[Any, str]
    at: Location | None


_joined: WeakKeyDictionary[Value, _Joined] = WeakKeyDictionary()


def join_streams(data: Mapping[str, Any], input_map: Mapping[Any, str], at: Location | None = None) -> dict[Any, Any]:
    """A minibatch by the map's keys, from one by streams' names. Errors will name the stream, and the map's place."""
    for stream in input_map.values():
        if isinstance(data[stream], MinibatchData):  # A user's source may give plain arrays.
            _joined[data[stream].data] = _Joined(stream, input_map, at)
    return {key: data[stream] for key, stream in input_map.items()}


def _stream_notes(variable: Variable, data: Any) -> list[str]:
    value = data.data if isinstance(data, MinibatchData) else data
    if not isinstance(value, Value) or (joined := _joined.get(value)) is None:
        return []
    is_mapped = any(stream == joined.stream and _is_key_of(variable, key) for key, stream in joined.input_map.items())
    giver = f"the input map at {joined.at}" if joined.at and is_mapped else f"the call at {user_location()}"
    return [f"{giver} joins the stream {joined.stream!r} to {_input(variable)}"]


def _is_key_of(variable: Variable, key: Any) -> bool:
    return key in (variable.name, variable.uid) if isinstance(key, str) else getattr(key, "output", key) is variable


class Feeder:
    """Converts the data for a fixed list of inputs."""

    def __init__(
        self, variables: Sequence[Variable], others: Sequence[Variable] = (), histories: Histories | None = None
    ) -> None:
        """`others` are inputs whose data may be passed along, and is not needed.

        Feeders that share `histories` can continue each other's sequences.
        """
        self._histories = histories or Histories()
        if placeholders := [x for x in variables if x.is_placeholder]:
            raise unbound_placeholder(placeholders[0])
        self.variables, self._others = list(variables), [x for x in others if x not in variables]
        self._situations: dict[tuple[object, ...], Situation] = {}
        self._forms: dict[tuple[InputForm, ...], tuple[InputForm, ...]] = {}
        self._samples: Memo[tuple[object, ...], _Samples] = Memo(64)

    def feed(self, arguments: Any) -> tuple[list[Any], Situation]:
        """What to pass to the program for each input, and the sizes."""
        given = arguments if isinstance(arguments, dict) else self.by_variable(arguments)
        rows, batches, key, has_flags = [], [], [], False
        for variable in self.variables:
            if (data := given.get(variable)) is None:
                data = (given := self.by_variable(arguments))[variable]
            if (batch := ready_batch(variable, data)) is None:
                batch = convert(variable, data)
            batches.append(batch)
            rows.append(batch.store or batch.rows)
            key.append(batch.outline)
            has_flags = has_flags or batch.continues is not None
        continues = self._continues(batches) if has_flags else None
        if (situation := self._situations.get(outline := (*key, *continues) if continues else tuple(key))) is None:
            try:
                situation = self._situation(batches, continues or ())
            except DataError as error:
                error.notes += [note for x in self.variables for note in _stream_notes(x, given[x])]
                raise
            if len(self._situations) >= situation.geometry.worth_keeping:
                self._situations = {}
            self._situations[outline] = situation
        if continues or self._histories.continues:
            self._histories.begin_call(continues or {})
        return rows, situation

    def forms(self, situation: Situation) -> dict[Variable, InputForm]:
        return dict(zip(self.variables, situation.forms, strict=True))

    def _continues(self, batches: list[Batch]) -> dict[Space, tuple[int, ...]]:
        continues: dict[Space, tuple[int, ...]] = {}
        for variable, batch in zip(self.variables, batches, strict=True):
            space = input_space(variable.dynamic_axes)
            if batch.continues is not None and continues.setdefault(space, batch.continues) != batch.continues:
                raise DataError(
                    f"the inputs on the axis {space.name!r} disagree on which sequences are continued",
                    notes=[f"one is {origin(variable)}"],
                )
        return continues

    def named(self, arguments: Mapping[Any, Any]) -> dict[Variable, Any]:
        """The same data, with variables for keys."""
        known = [*self.variables, *self._others]
        return {
            _named(key, known) if isinstance(key, str) else getattr(key, "output", key): data
            for key, data in arguments.items()
        }

    def by_variable(self, arguments: Any) -> dict[Variable, Any]:
        if isinstance(arguments, tuple) and len(arguments) == 2 and isinstance(arguments[0], Mapping):
            data, seq_starts = arguments
            return {x: _with_starts(x, each, seq_starts) for x, each in self.by_variable(data).items()}
        known = [*self.variables, *self._others]
        if not isinstance(arguments, Mapping):
            is_empty = arguments is None or (isinstance(arguments, list) and not arguments and not known)
            if not is_empty and len(known) != 1:
                raise ArgumentError(
                    f"the function has {len(known)} inputs, so its data must be a dict from inputs to arrays",
                    notes=[origin(x) for x in known[:4]],
                )
            arguments = {} if is_empty else {known[0]: arguments}
        given = self.named(arguments)
        if missing := [x for x in self.variables if given.get(x) is None]:
            strangers = [key for key in given if key not in known and isinstance(key, Variable)]
            raise DataError(
                f"no data was given for {_input(missing[0])}",
                notes=[
                    f"it is {origin(missing[0])}",
                    *(f"data was given for {origin(x)}, which is not an input of this function" for x in strangers[:2]),
                ],
                hint="A loaded or cloned model has inputs of its own: find them in its `arguments`."
                if strangers
                else "",
            )
        return given

    def _situation(self, batches: list[Batch], continued: Collection[Space]) -> Situation:
        key = *[(batch.shape, batch.is_sparse) for batch in batches], *continued
        forms, symbols = self._samples.get(key) or self._samples.keep(key, self._describe_samples(batches, continued))
        layouts: dict[Space, Layout] = {}
        leader = None
        for pair, space in zip(zip(self.variables, batches, strict=True), self._spaces, strict=True):
            _, batch = pair
            if batch.dynamic_axes and leader:
                _check_same_count(leader, pair)
            elif batch.dynamic_axes:
                leader, symbols = pair, {**symbols, BATCH_SIZE: batch.count}
            if batch.layout is not None and layouts.setdefault(space, batch.layout) is not batch.layout:
                first = self._spaces.index(space)
                _check_same_lengths((self.variables[first], batches[first]), pair)
        return Situation(Geometry(symbols, layouts), forms)

    @cached_property
    def _spaces(self) -> list[Space]:
        return [input_space(x.dynamic_axes) for x in self.variables]

    def _describe_samples(self, batches: list[Batch], continued: Collection[Space]) -> _Samples:
        symbols: dict[Atom, int] = {}
        forms = []
        for position, (variable, batch) in enumerate(zip(self.variables, batches, strict=True)):
            _settle(variable, batch)
            # A free dimension of one element broadcasts, and so needs a program of its own.
            free = {
                axis: free_symbol(position, axis)
                for axis, size in enumerate(variable.shape)
                if size < 0 and batch.shape[axis] != 1
            }
            symbols.update((symbol, batch.shape[axis]) for axis, symbol in free.items())
            shape = tuple(free[n].size if n in free else size for n, size in enumerate(batch.shape))
            histories = self._histories if input_space(variable.dynamic_axes) in continued else None
            forms.append(InputForm(shape, batch.is_sparse, histories))
        return self._forms.setdefault(tuple(forms), tuple(forms)), symbols


def _with_starts(variable: Any, data: Any, seq_starts: Any) -> Any:
    """Flags for a whole call apply to each of its inputs that has a sequence axis."""
    if seq_starts is None or not (isinstance(variable, Variable) and variable.has_sequence_axis()):
        return data
    if isinstance(data, Value | MinibatchData) or brings_flags(variable, data):
        raise DataError(
            f"seq_starts were given for the whole call, but the data for {variable!r} brings its own",
            hint="A Value takes them in Value.create.",
        )
    return value_of(convert(variable, data, seq_starts))


def _settle(variable: Variable, batch: Batch) -> None:
    """The first data gives an input's inferred dimensions their sizes for good."""
    if not fits(batch.shape, variable.shape):  # It was converted before that happened.
        raise DataError(f"{_input(variable)} takes samples of shape {variable.shape}, not {batch.shape}")
    variable._settle(
        tuple(n if size == INFERRED else size for size, n in zip(variable.shape, batch.shape, strict=True))
    )


def _input(variable: Variable) -> str:
    return f"the input {variable.name!r}" if variable.name else f"an input of shape {variable.shape}"


def convert(variable: Variable, data: Any, seq_starts: Any = None) -> Batch:
    try:
        return batch_for(variable, data, seq_starts)
    except DataError as error:
        error.message = f"{_input(variable)} cannot take this data: {error.message}"
        error.notes += [f"it is {origin(variable)}", *_stream_notes(variable, data)]
        raise


def _named(name: str, variables: Sequence[Variable]) -> Variable:
    matches = [x for x in variables if name in (x.name, x.uid)]
    if len(matches) != 1:
        names = ", ".join(repr(x.name or x.uid) for x in variables)
        raise DataError(f"{'several inputs are' if matches else 'no input is'} named {name!r}; the inputs are {names}")
    return matches[0]


def _check_same_count(*pair: tuple[Variable, Batch]) -> None:
    if pair[0][1].count != pair[1][1].count:
        notes = [f"{batch.count} for {origin(variable)}" for variable, batch in pair]
        raise DataError("the inputs' batches differ in size", notes=notes)


def _check_same_lengths(*pair: tuple[Variable, Batch]) -> None:
    (variable, ours), (_, theirs) = pair
    assert ours.layout is not None and theirs.layout is not None
    if ours.layout != theirs.layout:
        lengths = ours.layout.key, theirs.layout.key
        n = next(n for n, (a, b) in enumerate(zip(*lengths, strict=True)) if a != b)
        axis = variable.dynamic_axes[1]
        shared = "the default sequence axis" if axis == Axis.default_dynamic_axis() else f"the axis {axis.name!r}"
        raise DataError(
            f"two inputs share {shared}, but their sequence {n} differs in length",
            notes=[f"length {each[n]} for {origin(x)}" for each, (x, _) in zip(lengths, pair, strict=True)],
            hint="If their lengths may differ, give each input a sequence_axis of its own.",
        )
