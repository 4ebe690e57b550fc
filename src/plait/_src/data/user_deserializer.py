"""`UserDeserializer`: a format of the user's own, read through a `MinibatchSource`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, DataError
from plait._src.data.reader import Reader, Settings, Stream
from plait._src.data.streams import StreamInformation
from plait._src.data.tables import Column, Table
from plait._src.engine.runtime.foreign import foreign_array
from plait._src.engine.runtime.packing import BatchLike, pack
from plait._src.engine.runtime.sparse_rows import checked_copy
from plait._src.model.graph.records import Record


class UserDeserializer:
    """Subclass this to read a format of your own, in chunks, through a `MinibatchSource`.

    Override `stream_infos`, `num_chunks` and `get_chunk`. The source adds shuffling, prefetching, partitions and
    checkpoints.

    Attributes:
        streams: The `StreamInformation` of each stream by name, once a source has been made.

    Example:
        >>> class Counting(P.io.UserDeserializer):
        ...     def stream_infos(self):
        ...         return [P.io.StreamInformation("x", 0, "dense", np.float32, (1,))]
        ...     def num_chunks(self):
        ...         return 2
        ...     def get_chunk(self, chunk_id):
        ...         return {"x": np.array([[0], [1]]) + 10 * chunk_id}
        >>> source = P.io.MinibatchSource(Counting(), randomize=False)
        >>> source.next_minibatch(3)[source.streams.x].asarray().ravel().tolist()
        [0.0, 1.0, 10.0]
    """

    streams: Record
    """The `StreamInformation` of each stream by name, once a source has been made."""

    def __init__(self) -> None:
        pass

    def stream_infos(self) -> Sequence[StreamInformation]:
        """Override this to give a `StreamInformation` for each stream."""
        raise NotImplementedError(f"{type(self).__name__} must define stream_infos")

    def num_chunks(self) -> int:
        """Override this to give the number of chunks, at least 1."""
        raise NotImplementedError(f"{type(self).__name__} must define num_chunks")

    def get_chunk(self, chunk_id: int) -> Mapping[str, BatchLike]:
        """Override this to give the data of the chunk `chunk_id`, counted from 0, by stream name.

        Each stream has an array or CSR matrix of samples, or a list with one of those for each sequence. The method may
        be called from another thread, and must give the same data each time.
        """
        raise NotImplementedError(f"{type(self).__name__} must define get_chunk")


class UserReader(Reader):
    def __init__(self, deserializer: UserDeserializer, settings: Settings) -> None:
        super().__init__(type(deserializer).__name__, settings)
        self._deserializer, infos = deserializer, list(deserializer.stream_infos())
        if not infos or not all(isinstance(info, StreamInformation) for info in infos):
            raise ArgumentError(f"{self.title}.stream_infos must return a list of StreamInformation")
        deserializer.streams = Record(**{info.name: info for info in infos})
        self.chunks = whole_number(deserializer.num_chunks(), f"the result of {self.title}.num_chunks", least=1)
        self.streams = [
            Stream(
                x.name, x.sample_shape, x.storage_format == "sparse", np.dtype(x.m_element_type), x.m_defines_mb_size
            )
            for x in infos
        ]

    def read(self, chunk: int) -> Table:
        data, call = self._deserializer.get_chunk(chunk), f"{self.title}.get_chunk({chunk})"
        columns = []
        for stream in self.streams:
            if not isinstance(data, Mapping) or stream.name not in data:
                raise DataError(f"{call} must return a dict with an entry for the stream {stream.name!r}")
            try:
                columns.append(_column(foreign_array(data[stream.name]), stream))
            except DataError as error:
                error.message = f"{call} gave data that does not fit the stream {stream.name!r}: {error.message}"
                raise
        if len({len(column.lengths) for column in columns}) > 1:
            counts = ", ".join(f"{len(x.lengths)} for {y.name!r}" for x, y in zip(columns, self.streams, strict=True))
            raise DataError(f"{call} gave its streams different numbers of sequences: {counts}")
        return Table(columns)


def _column(data: Any, stream: Stream) -> Column:
    batch = pack(data, stream.shape, 2 if isinstance(data, list | tuple) and len(data) else 1, stream.dtype)
    rows = batch.frames()
    if stream.is_sparse and not batch.is_sparse:
        import scipy.sparse

        rows = checked_copy([scipy.sparse.csr_matrix(rows.reshape(len(rows), math.prod(batch.shape)))], stream.dtype)
    elif batch.is_sparse and not stream.is_sparse:
        rows = rows.toarray().reshape(-1, *batch.shape)
    return Column(rows, batch.layout.lengths if batch.layout else np.ones(batch.count, np.int64))
