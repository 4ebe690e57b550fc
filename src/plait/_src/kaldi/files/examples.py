"""Training examples: named matrices with an index (n, t, x) for each row."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from plait._src.base.messages import excerpt
from plait._src.kaldi.tokens import Array, Reader

_WHOLE_INDEX = b"\x7f"
"""In place of a step in time: n, t and x follow."""
_LONGEST_RUN = 1024
_ENTRY = np.dtype([("size", "u1"), ("column", "<i4"), ("value_size", "u1"), ("value", "<f4")])


@dataclass(frozen=True)
class Sparse:
    """The number of entries in each row, and each entry's column and value."""

    shape: tuple[int, int]
    counts: list[int]
    columns: Array
    values: Array

    def dense(self) -> Array:
        matrix = np.zeros(self.shape, np.float32)
        np.add.at(matrix, (np.repeat(np.arange(self.shape[0]), self.counts), self.columns), self.values)
        return matrix


@dataclass(frozen=True)
class Rows:
    indexes: Array
    features: Array | Sparse


Example = dict[str, Rows]


def read_indexes(reader: Reader) -> Array:
    reader.expect("<I1V>")
    remaining, runs = reader.count(), [np.zeros((1, 3), np.int64)]
    while remaining:
        steps = reader.ahead(min(remaining, _LONGEST_RUN)).partition(_WHOLE_INDEX)[0] if reader.binary else b""
        if steps:
            times = reader.array("i1", len(steps)).cumsum(dtype=np.int64)
            runs.append(runs[-1][-1] + times[:, None] * [0, 1, 0])
        else:
            _ = reader.take(1) if reader.binary else reader.expect("<I1>")
            runs.append(np.array([[reader.integer() for _ in "ntx"]]))
        remaining -= len(runs[-1])
    return np.concatenate(runs)[1:]


def _setting(reader: Reader, key: str) -> int:
    if not (match := re.fullmatch(rf"{key}=([0-9]{{1,9}})", reader.peek())):
        raise reader.unexpected(f"{key}=...")
    reader.token()
    return int(match[1])


def _read_sparse_row(reader: Reader) -> tuple[int, Array]:
    if reader.binary:
        token, _, dim, _, count = reader.unpack("3sBiBi")
        if token != b"SV ":
            raise reader.error(f"expected SV, found {token!r}")
        return dim, reader.array(_ENTRY, count)
    dim, entries = _setting(reader, "dim"), []
    reader.expect("[")
    while not reader.accept("]"):
        entries.append((4, reader.integer(), 4, reader.real()))
    with np.errstate(over="ignore"):
        return dim, np.array(entries, _ENTRY)


def _read_features(reader: Reader) -> Array | Sparse:
    if reader.binary and reader.accept("SM"):
        count = reader.count()
    elif reader.peek().startswith("rows="):
        count = _setting(reader, "rows")
    else:
        return reader.matrix()
    rows = [_read_sparse_row(reader) for _ in range(count)]
    entries, dim = np.frombuffer(b"".join(row.tobytes() for _, row in rows), _ENTRY), rows[0][0] if rows else 0
    if any(size != dim for size, _ in rows) or ((entries["column"] < 0) | (entries["column"] >= dim)).any():
        raise reader.error(f"a row of the sparse matrix does not fit its {dim} columns")
    return Sparse((count, dim), [len(row) for _, row in rows], entries["column"], entries["value"])


def read_named_rows(reader: Reader, count: int) -> Example:
    example: Example = {}
    for _ in range(count):
        reader.expect("<NnetIo>")
        if (name := reader.token()) in example:
            raise reader.error(f"the example has {excerpt(name)} twice")
        example[name] = rows = Rows(read_indexes(reader), _read_features(reader))
        if not 0 < len(rows.indexes) == rows.features.shape[0]:
            raise reader.error(f"{excerpt(name)} has {len(rows.indexes)} indexes and {rows.features.shape[0]} rows")
        reader.expect("</NnetIo>")
    return example


def read_example(reader: Reader) -> Example:
    if reader.peek() != "<Nnet3Eg>":
        is_chain = reader.peek() == "<Nnet3ChainEg>"
        raise reader.unexpected("<Nnet3Eg>", "The nnet3-chain commands take this example." if is_chain else "")
    reader.token()
    reader.expect("<NumIo>")
    example = read_named_rows(reader, reader.count())
    reader.expect("</Nnet3Eg>")
    return example
