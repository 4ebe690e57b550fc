"""How users declare streams, and how sources describe them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from numpy.typing import DTypeLike

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.base.files import FilePath
from plait._src.base.location import Location, user_location
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.elements import element_type, sparse_element_type
from plait._src.engine.runtime.sparse_rows import LARGEST_INDEX
from plait._src.engine.runtime.views import sizes
from plait._src.model.graph.dimensions import ShapeLike
from plait._src.model.graph.records import Record

if TYPE_CHECKING:
    from plait._src.data.image_transforms import Transform

_OPTIONS = ("transforms", "context", "scp", "mlf", "broadcast")


class _SampleLayout(Dims):
    def dimensions(self) -> Dims:
        return tuple(self)


class StreamInformation:
    """Describes one stream of a minibatch source, and is the key of its data in a minibatch.

    Sources have theirs in `streams`. Make one only for a `UserDeserializer` or a `UserMinibatchSource`.

    Args:
        name: The stream's name.
        stream_id: Its number among the source's streams.
        storage_format: Whether its data comes as arrays or as sparse matrices.
        dtype: The type of its elements.
        shape: The shape of one sample.
        defines_mb_size: If true, only this stream's samples count towards the size of a minibatch.

    Example:
        >>> words = P.io.StreamInformation("words", 0, "sparse", np.float32, (1000,))
        >>> words.name, words.sample_shape
        ('words', (1000,))
    """

    @entry_point
    def __init__(
        self,
        name: str,
        stream_id: int,
        storage_format: Literal["dense", "sparse"],
        dtype: DTypeLike,
        shape: ShapeLike,
        defines_mb_size: bool = False,
    ) -> None:
        if storage_format not in ("dense", "sparse"):
            raise ArgumentError(f"storage_format must be 'dense' or 'sparse', not {storage_format!r}")
        self.m_name, self.m_id, self.m_defines_mb_size = name, stream_id, bool(defines_mb_size)
        self.storage_format, self.m_storage_format = storage_format, int(storage_format == "sparse")
        self.m_element_type = (sparse_element_type if storage_format == "sparse" else element_type)(dtype).type
        self.sample_shape: Dims = tuple(shape) if isinstance(shape, Sequence) else sizes(shape)
        self.m_sample_layout = _SampleLayout(self.sample_shape)

    @property
    def name(self) -> str:
        """The stream's name."""
        return self.m_name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StreamInformation) and (self.m_name, self.m_id) == (other.m_name, other.m_id)

    def __hash__(self) -> int:
        return hash(self.m_name)

    def __repr__(self) -> str:
        return f"{self.m_name}([{' x '.join(map(str, self.sample_shape))}])"


def stream_named(name: str, streams: Sequence[StreamInformation]) -> StreamInformation:
    matches = [stream for stream in streams if stream.m_name == name]
    if len(matches) != 1:
        names = ", ".join(repr(stream.m_name) for stream in streams)
        raise DataError(f"{'several streams are' if matches else 'no stream is'} named {name!r}; there are {names}")
    return matches[0]


def StreamDef(
    field: str | None = None,
    shape: ShapeLike | None = None,
    is_sparse: bool = False,
    transforms: Sequence[Transform] | None = None,
    context: tuple[int, int] | None = None,
    scp: FilePath | Sequence[FilePath] | None = None,
    mlf: FilePath | Sequence[FilePath] | None = None,
    broadcast: bool | None = None,
    defines_mb_size: bool = False,
    max_sequence_length: int | None = None,
) -> Record:
    """Declare a stream for a deserializer. `StreamDefs(name=StreamDef(...), ...)`, or a dict, gives each its name.

    Args:
        field: Its name in a CTF or CBF file; "image" or "label" for images. HTK's streams have none.
        shape: The shape of a sample, or for labels the number of classes.
        is_sparse: Whether the file holds index:value pairs.
        transforms: For images, a list from `io.transforms`.
        context: For HTK features, how many frames (before, after) each one to join to it.
        scp: For HTK features, the script file or a list of them.
        mlf: For HTK labels, the master label file or a list of them.
        broadcast: For HTK features, repeat an utterance's only frame for as long as the first stream lasts.
        defines_mb_size: Count only this stream's samples towards the size of a minibatch.
        max_sequence_length: Skip longer sequences, with a warning. None sets no limit.

    Example:
        >>> np.savetxt("data.ctf", ["|w 4:1 |y 0 1"], "%s")
        >>> streams = P.io.StreamDefs(words=P.io.StreamDef("w", 5, is_sparse=True), labels=P.io.StreamDef("y", 2))
        >>> P.io.MinibatchSource(P.io.CTFDeserializer("data.ctf", streams)).stream_infos()
        [words([5]), labels([2])]
    """
    given = {"dim": shape, "transforms": transforms, "context": context, "scp": scp, "mlf": mlf, "broadcast": broadcast}
    return Record(
        stream_alias=field,
        is_sparse=is_sparse or mlf is not None,
        defines_mb_size=bool(defines_mb_size),
        max_sequence_length=max_sequence_length,
        declared_at=user_location(),
        **{name: value for name, value in given.items() if value is not None},
    )


class StreamConfiguration:
    """Declares a named stream of a CTF or CBF file. A list of these may stand for `StreamDefs`.

    Args:
        name: The stream's name.
        dim: The number of values in a sample.
        is_sparse: Whether the file holds index:value pairs.
        stream_alias: The field's name in the file, if that is not `name`.
        defines_mb_size: Count only this stream's samples towards the size of a minibatch.
    """

    def __init__(
        self, name: str, dim: int, is_sparse: bool = False, stream_alias: str = "", defines_mb_size: bool = False
    ) -> None:
        self._name = name
        self._definition = StreamDef(stream_alias or name, dim, is_sparse, defines_mb_size=defines_mb_size)


StreamsLike: TypeAlias = Mapping[str, Record] | Sequence[StreamConfiguration]
"""A `StreamDef` for each stream's name, in a dict or `StreamDefs`; or a list of `StreamConfiguration`."""


@dataclass(frozen=True)
class Declaration:
    """A checked `StreamDef`, with its name."""

    name: str
    field: str | None
    given_shape: Dims | None
    is_sparse: bool
    defines_size: bool
    longest: int | None
    options: Mapping[str, Any]
    location: Location | None

    @property
    def shape(self) -> Dims:
        if self.given_shape is None:
            raise self.mistake("needs a shape")
        return self.given_shape

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def origin(self) -> str:
        return f"the stream {self.name!r} is declared at {self.location or 'an unknown line'}"

    def mistake(self, text: str) -> ArgumentError:
        return ArgumentError(f"the stream {self.name!r} {text}", at=self.location)


def declarations(streams: Any, reader: str, options: Collection[str] = ()) -> list[Declaration]:
    """The user's streams, which may use only these options."""
    if isinstance(streams, list | tuple) and all(isinstance(x, StreamConfiguration) for x in streams):
        streams = {x._name: x._definition for x in streams}
    if not isinstance(streams, Mapping) or not all(isinstance(streams[name], Mapping) for name in streams):
        raise ArgumentError(f"{reader} takes its streams as StreamDefs(name=StreamDef(...), ...)")
    found = [_declaration(name, streams[name]) for name in streams]
    for stream in found:
        if foreign := [option for option in stream.options if option not in options]:
            raise stream.mistake(f"sets {foreign[0]}, which {reader} does not take")
        if stream.given_shape is not None and not 0 < stream.width <= LARGEST_INDEX:
            raise stream.mistake(f"has the shape {stream.shape}; a sample holds 1 to {LARGEST_INDEX:,} values")
    return found


def _declaration(name: str, definition: Mapping[str, Any]) -> Declaration:
    longest = definition.get("max_sequence_length")
    return Declaration(
        name,
        definition.get("stream_alias"),
        sizes(definition["dim"]) if "dim" in definition else None,
        bool(definition.get("is_sparse")),
        bool(definition.get("defines_mb_size")),
        None if longest is None else whole_number(longest, "max_sequence_length", least=1),
        {option: definition[option] for option in _OPTIONS if definition.get(option)},
        definition.get("declared_at"),
    )


def check_partition(count: int, index: int) -> None:
    if not 0 <= whole_number(index, "the number of a partition") < whole_number(count, "the count of partitions"):
        raise ArgumentError(f"there is no partition {index} among {count}, which are numbered from 0")


def quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
