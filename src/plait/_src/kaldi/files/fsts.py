"""OpenFst's graphs, as chain training stores them: a vector FST, a compact acceptor, or lines of text."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from plait._src.base.files import FilePath
from plait._src.base.messages import excerpt
from plait._src.kaldi.locations import reader_at
from plait._src.kaldi.tokens import LONGEST_TOKEN, Array, Reader

_MAGIC = (2125659606).to_bytes(4, "little")
_HAS_INPUT_SYMBOLS, _HAS_OUTPUT_SYMBOLS, _IS_ALIGNED = 1, 2, 4
_VECTOR_ARC = np.dtype([("label", "<i4"), ("output", "<i4"), ("cost", "<f4"), ("target", "<i4")])
_COMPACT_ARC = np.dtype([("label", "<i4"), ("cost", "<f4"), ("target", "<i4")])
_FINAL = -1
"""The label of the entry that holds a compact state's final cost."""
_STATE = re.compile(r"[0-9]{1,9}")


@dataclass(frozen=True)
class Fst:
    """An acceptor of pdfs. The weights are logarithms of probabilities, and `final` has one for each state."""

    start: int
    sources: Array
    targets: Array
    pdfs: Array
    weights: Array
    final: Array

    @property
    def initial(self) -> Array:
        return np.where(np.arange(len(self.final)) == self.start, 0, -np.inf)


def _checked(reader: Reader, start: int, sources: Array, arcs: Array, final_costs: Array) -> Fst:
    """Files have costs, which are negated logarithms, and label each arc with its pdf plus one."""
    states = len(final_costs)
    if not 0 <= start < states:
        raise reader.error("the FST has no start state")
    if (wrong := arcs["target"][(arcs["target"] < 0) | (arcs["target"] >= states)]).size:
        raise reader.error(f"an arc leads to state {wrong[0]}, and the FST has {states}")
    if (wrong := arcs["label"][arcs["label"] <= 0]).size:
        raise reader.error(f"an arc has the label {wrong[0]}", "In chain training, each arc has a pdf plus one.")
    if not ((arcs["cost"] > -np.inf).all() and (final_costs > -np.inf).all()):
        raise reader.error("the FST has a cost that is NaN or -inf")
    return Fst(start, sources.astype(np.int32), arcs["target"].copy(), arcs["label"] - 1, -arcs["cost"], -final_costs)


def _read_string(reader: Reader) -> bytes:
    (size,) = reader.unpack("i")
    if not 0 <= size <= LONGEST_TOKEN:
        raise reader.error(f"the FST has a name of {size} bytes")
    return reader.take(size)


def _skip_symbols(reader: Reader) -> None:
    reader.take(len(_MAGIC))
    _read_string(reader)
    _, count = reader.unpack("qq")
    for _ in range(count):
        _read_string(reader)
        reader.unpack("q")


def _read_vector_fst(reader: Reader, start: int, states: int) -> Fst:
    final_costs, counts, arcs = [], [], []
    for _ in range(states):
        cost, count = reader.unpack("fq")
        final_costs.append(cost)
        counts.append(count)
        arcs.append(reader.array(_VECTOR_ARC, count).tobytes())
    sources = np.repeat(np.arange(len(counts)), counts)
    return _checked(reader, start, sources, np.frombuffer(b"".join(arcs), _VECTOR_ARC), np.array(final_costs, "f"))


def _read_compact_acceptor(reader: Reader, start: int, states: int) -> Fst:
    starts = reader.array("<u4", states + 1).astype(np.int64)
    if starts[0] or (np.diff(starts) < 0).any():
        raise reader.error("the states of the FST are out of order")
    entries = reader.array(_COMPACT_ARC, int(starts[-1]))
    sources, is_final = np.repeat(np.arange(states), np.diff(starts)), entries["label"] == _FINAL
    final_costs = np.full(states, np.inf, np.float32)
    final_costs[sources[is_final]] = entries["cost"][is_final]
    return _checked(reader, start, sources[~is_final], entries[~is_final], final_costs)


_READERS = {b"vector": _read_vector_fst, b"compact_acceptor": _read_compact_acceptor}


def read_binary_fst(reader: Reader) -> Fst:
    if (magic := reader.take(len(_MAGIC))) != _MAGIC:
        raise reader.error(f"expected a binary FST, found {excerpt(magic)}", "fstcompile makes one from text.")
    kind, arc_kind = _read_string(reader), _read_string(reader)
    _, flags, _, start, states, _ = reader.unpack("iiQqqq")
    if kind not in _READERS or arc_kind != b"standard" or (flags & _IS_ALIGNED and kind != b"vector"):
        message = f"the FST is of type {excerpt(kind)}, with arcs of type {excerpt(arc_kind)}"
        raise reader.error(message, "Convert it with fstconvert --fst_type=vector, or fstmap --map_type=to_standard.")
    if states < 0:
        raise reader.error(f"the FST has {states} states")
    for flag in (_HAS_INPUT_SYMBOLS, _HAS_OUTPUT_SYMBOLS):
        if flags & flag:
            _skip_symbols(reader)
    return _READERS[kind](reader, start, states)


def load_fst(path: FilePath, may_run: bool = False) -> Fst:
    with reader_at(path, may_run) as reader:
        reader.binary = True
        return read_binary_fst(reader)


def read_text_fsts(reader: Reader, count: int) -> list[Fst]:
    """Those before the next tag. Where there are several, blank lines separate them."""
    lines = reader.lines_before_tag()
    blocks: list[list[tuple[int, list[str]]]] = [[]]
    for number, line in enumerate(lines, 1):
        if words := line.split():
            blocks[-1].append((len(lines) - number, words))
        elif count > 1:
            blocks.append([])
    blocks = [block for block in blocks if block]
    if len(blocks) != count:
        raise reader.error(f"expected {count} FSTs with blank lines between them, found {len(blocks)}")
    return [_parsed(reader, block) for block in blocks]


def _parsed(reader: Reader, lines: list[tuple[int, list[str]]]) -> Fst:
    """Each line comes with the number of lines that the reader has read since."""
    arcs, sources, finals = [], [], {}
    for back, words in lines:
        whole = 4 if len(words) > 2 else 1
        if len(words) not in (1, 2, 4, 5) or not all(map(_STATE.fullmatch, words[:whole])):
            raise reader.error(f"expected an arc or a final state, found {excerpt(' '.join(words))}", lines_back=back)
        cost = reader.number_in(words[whole], back) if words[whole:] else 0.0
        if whole == 1:
            finals[int(words[0])] = cost
        else:
            sources.append(int(words[0]))
            arcs.append((int(words[2]), cost, int(words[1])))
    with np.errstate(over="ignore"):
        table, costs = np.array(arcs, _COMPACT_ARC), np.array(list(finals.values()), np.float32)
    # Numbers that no line uses would only take memory.
    states = np.unique([*sources, *table["target"], *finals])
    table["target"] = states.searchsorted(table["target"])
    final_costs = np.full(len(states), np.inf, np.float32)
    final_costs[states.searchsorted(list(finals))] = costs
    start = int(states.searchsorted(int(lines[0][1][0])))
    return _checked(reader, start, states.searchsorted(sources), table, final_costs)
