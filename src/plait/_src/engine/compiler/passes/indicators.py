"""Replacing sparse values that only the host can make by comparisons, gathers and scatters, which fuse."""

from __future__ import annotations

from plait._src.engine.ir.primitives.indexing import Gather, Scatter, ScatterShared
from plait._src.engine.ir.primitives.indices import CheckedIndices, Indicator
from plait._src.engine.ir.primitives.products import Densify, Outer, Product
from plait._src.engine.ir.primitives.shapes import Lattice, Strided
from plait._src.engine.ir.primitives.sources import Iota
from plait._src.engine.ir.primitives.sparse_bags import ReshapeSparse
from plait._src.engine.ir.primitives.sparse_filters import Filter
from plait._src.engine.ir.primitives.sparse_windows import SparsePatches
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.sizes import Extent, row_major_strides
from plait._src.engine.ir.types import INDEX, INT64, NONE
from plait._src.engine.ir.value import Value


def replace_indicators(program: Program) -> Program:
    """Before: indicator(ids) @ W.  After: gather(W, checked(ids)).

    On a cycle, a sparse value that is made from an indicator becomes dense, so that Python need not step the loop.
    """

    def is_wanted(number: int) -> bool:
        node = program[number]
        if not isinstance(node.primitive, Densify | Product | Outer | Filter):
            return False
        source = node.operands[0]
        if isinstance(program[source].primitive, Indicator) and not isinstance(node.primitive, Filter):
            return True
        in_one_loop = program.cycle_of[number] is not None and program.cycle_of[number] == program.cycle_of[source]
        while isinstance(program[source].primitive, ReshapeSparse | SparsePatches):
            (source,) = program.operands(source)
        return in_one_loop and isinstance(program[source].primitive, Indicator)

    wanted = set(filter(is_wanted, range(len(program.nodes))))

    def replace(copy: Copier, number: int) -> Value | None:
        if number not in wanted:
            return None
        sparse, *others = (copy[operand] for operand in program.operands(number))
        match program[number].primitive:
            case Product() if isinstance(sparse.primitive, Indicator):
                return _look_up(sparse, *others)
            case Product():
                return _dense(sparse) @ others[0]
            case Outer():
                return _add_up(sparse, *others)
            case Filter():
                return (_dense(sparse) @ others[0].transpose((1, 0))).transpose((1, 0))
        return _dense(sparse)

    return rewrite(program, replace) if wanted else program


def _indices(marks: Value) -> Value:
    """Where an indicator has its ones, with -1 for a vector of zeros."""
    indicator = marks.primitive
    assert isinstance(indicator, Indicator)
    (ids,) = marks.operands
    if indicator.complaint:
        with marks.build.at(marks.node.location):
            return ids.apply(CheckedIndices(indicator.count, indicator.complaint))
    if ids.dtype.kind != "f":
        ids = ids.cast(INT64)
    inside = ids.map("greater_equal", 0) * ids.map("less", indicator.count)
    return inside.select(ids, -1).cast(INDEX)


def _unless_missing(vectors: Value, marks: Value) -> Value:
    """One vector for each of an indicator's, or zeros where that is zero."""
    indicator = marks.primitive
    assert isinstance(indicator, Indicator)
    if indicator.complaint:
        return vectors
    present = _indices(marks).map("greater_equal", 0).cast(vectors.dtype)
    return present.reshape((*present.shape, 1)).select(vectors, 0)


def _look_up(marks: Value, table: Value) -> Value:
    indices = _indices(marks)
    found = table.reshape((1, *table.shape)).apply(Gather(), indices.reshape((1, indices.type.size)))
    return _unless_missing(found.reshape((*indices.shape, table.shape[1])), marks)


def _add_up(marks: Value, vectors: Value) -> Value:
    """The outer product with an indicator: each vector is added to the entry that it marks."""
    indices = _indices(marks)
    entries, width = marks.shape[-1], vectors.shape[-1]
    updates = _unless_missing(vectors, marks).reshape((1, indices.type.size, width))
    scatter = Scatter if marks.space == NONE else ScatterShared
    return updates.apply(scatter(entries), indices.reshape((1, indices.type.size))).reshape((entries, width))


def _dense(sparse: Value) -> Value:
    match sparse.primitive:
        case ReshapeSparse(shape):
            return _dense(sparse.operands[0]).reshape(shape)
        case SparsePatches() as patches:
            return _patches(_dense(sparse.operands[0]), patches).reshape(sparse.shape)
    indices = _indices(sparse)
    columns = sparse.build.apply(Iota(sparse.shape, len(indices.shape)))
    return indices.reshape((*indices.shape, 1)).map("equal", columns).cast(sparse.dtype)


def _patches(image: Value, patches: SparsePatches) -> Value:
    """Every window, of an image that is padded by enough for any of them."""
    image = image.reshape(patches.image)
    starts: list[Extent] = []
    for axis, (size, count, before) in enumerate(zip(patches.sizes, patches.counts, patches.before, strict=True)):
        margin = count * patches.strides[axis] + size * patches.dilation[axis]
        image = image.pad(axis, margin, margin)
        starts.append(margin - before)
    steps = row_major_strides(image.shape)
    between_windows = [step * stride for step, stride in zip(steps, patches.strides, strict=True)]
    within_window = [step * dilation for step, dilation in zip(steps, patches.dilation, strict=True)]
    offset = sum(step * start for step, start in zip(steps, starts, strict=True))
    windows = Lattice((*patches.counts, *patches.sizes), (*between_windows, *within_window), offset)
    return image.apply(Strided(windows))
