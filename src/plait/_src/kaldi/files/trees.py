"""Phonetic decision trees, and the transition model that one makes with a topology."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from plait._src.base.errors import DataError
from plait._src.kaldi.files.transitions import NO_PDF, Entry, TransitionModel
from plait._src.kaldi.tokens import Reader

DEEPEST_TREE = 400
_PDF_CLASS = -1
"""The key that a question about it has. The others are positions in the window of phones."""
_NO_PHONE = 0
"""What lies beyond the ends of an utterance."""


@dataclass(frozen=True)
class _Split:
    key: int
    values: frozenset[int]
    yes: _Branch
    no: _Branch


@dataclass(frozen=True)
class _Table:
    key: int
    branches: list[_Branch]


_Branch: TypeAlias = _Split | _Table | int | None
"""A number is a pdf."""
_Possible: TypeAlias = Mapping[int, frozenset[int]]
"""The values that each key may have."""


@dataclass(frozen=True)
class Tree:
    width: int
    centre: int
    root: _Branch


def _read_branch(reader: Reader, width: int, depth: int = 0) -> _Branch:
    if depth > DEEPEST_TREE:
        raise reader.error(f"the tree is more than {DEEPEST_TREE} questions deep")
    kind = reader.expect("CE", "SE", "TE", "NULL")
    if kind in ("CE", "NULL"):
        return reader.count() if kind == "CE" else None
    if not _PDF_CLASS <= (key := reader.integer()) < width:
        raise reader.error(f"the tree asks about position {key} of a window of {width} phones")
    if kind == "SE":
        values = frozenset(reader.integers())
        reader.expect("{")
        split = _Split(key, values, _read_branch(reader, width, depth + 1), _read_branch(reader, width, depth + 1))
        reader.expect("}")
        return split
    # In binary this size is unsigned, and so has another mark than whole numbers have.
    size = reader.unpack("BI")[1] if reader.binary else reader.count()
    reader.expect("(")
    table = _Table(key, [_read_branch(reader, width, depth + 1) for _ in range(size)])
    reader.expect(")")
    return table


def read_tree(reader: Reader) -> Tree:
    reader.expect("ContextDependency")
    width, centre = reader.count(), reader.count()
    if centre >= width:
        raise reader.error(f"position {centre} is not in a window of {width} phones")
    reader.expect("ToPdf")
    tree = Tree(width, centre, _read_branch(reader, width))
    reader.expect("EndContextDependency")
    return tree


def _leaves(root: _Branch, possible: _Possible, anything: frozenset[int]) -> Iterator[tuple[int, _Possible]]:
    """Each pdf that can be reached, with the values that lead there. A key that is not given may be `anything`."""
    pending = [(root, possible)]
    while pending:
        branch, possible = pending.pop()
        if isinstance(branch, int):
            yield branch, possible
        elif branch is not None:
            values = possible.get(branch.key, anything)
            if isinstance(branch, _Split):
                ways = [(branch.yes, values & branch.values), (branch.no, values - branch.values)]
            else:
                ways = [(branch.branches[x], frozenset([x])) for x in values if x < len(branch.branches)]
            pending += [(child, {**possible, branch.key: left}) for child, left in ways if left]


def _pdf_pairs(tree: Tree, phone: int, classes: tuple[int, int], phones: frozenset[int]) -> set[tuple[int, int]]:
    """The pdfs for leaving a state and for staying in it, in each context."""
    forward, self_loop = ({_PDF_CLASS: frozenset([x])} for x in classes)
    return {
        (first, second)
        for first, context in _leaves(tree.root, {tree.centre: frozenset([phone])} | forward, phones)
        for second, _ in _leaves(tree.root, {**context, **self_loop}, phones)
    }


def initial_transitions(tree: Tree, topology: list[Entry]) -> TransitionModel:
    """With a transition state for each way in which the tree can fill a state, and the topology's probabilities."""
    states_of = {phone: entry.states for entry in topology for phone in entry.phones}
    phones, rows, probabilities = frozenset([_NO_PHONE, *states_of]), [], [1.0]
    for phone, states in sorted(states_of.items()):
        for number, state in enumerate(states):
            if state.forward_pdf_class == NO_PDF:
                continue
            classes = state.forward_pdf_class, state.self_loop_pdf_class
            if min(classes) < 0 or not (pairs := _pdf_pairs(tree, phone, classes, phones)):
                raise DataError(f"the tree has no pdf for state {number} of phone {phone}")
            if not all(probability > 0 for _, probability in state.transitions):
                raise DataError(f"state {number} of phone {phone} has a transition whose probability is not positive")
            rows += [[phone, number, *pair] for pair in sorted(pairs)]
            probabilities += [probability for _, probability in state.transitions] * len(pairs)
    return TransitionModel(topology, rows, np.log(np.array(probabilities, np.float32)))
