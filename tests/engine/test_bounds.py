"""Programs that would reach outside their memory, built without the checks of the operations."""

import numpy as np
import pytest
import scipy.sparse

import plait as P
from plait._src.base.errors import InvalidProgram
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import BATCH_SIZE, Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.primitives.convolution import Correlate
from plait._src.engine.ir.primitives.rows import Regroup
from plait._src.engine.ir.primitives.shapes import Broadcast, Lattice, Place, Reshape, Slice, Strided
from plait._src.engine.ir.sizes import Symbol
from plait._src.engine.ir.tables import Supplied
from plait._src.engine.ir.types import BATCH, FLOAT32, NONE, Space, Storage, Type
from plait._src.engine.runtime.executable import Executable

FREE = Symbol("free")


def run(change, size):
    build = Builder()
    program = build.finish([change(build.input(Type(FLOAT32, BATCH, (size,)))).map("exp")])
    return Executable(program, backend="cpu")([np.zeros((2, 6), "f")], Geometry({BATCH_SIZE: 2, FREE: 6}))[0][0]


def correlated(x, offsets):
    weights = x.build.fill(1, Type(FLOAT32, NONE, (1, 1, 1, 2)))
    return x.reshape((1, 1, *x.shape)).apply(Correlate(offsets, 4), weights)


REACHES = {
    "past the end": lambda x: x.apply(Strided(Lattice((4,), (2,)))),
    "before the start": lambda x: x.apply(Strided(Lattice((3,), (-1,), 1))),
    "writing": lambda x: x.apply(Place(Lattice(x.shape, (2,)), (10,))),
    "a tap": lambda x: correlated(x, (0, 3)),
    "a negative tap": lambda x: correlated(x, (-1, 0)),
    "regrouping": lambda x: x.apply(Regroup(NONE, (13,))),
}


@pytest.mark.parametrize("size", [6, FREE.size], ids=["fixed", "free"])
@pytest.mark.parametrize("name", REACHES)
def test_a_reach_outside_the_operand_is_refused(name, size):
    with pytest.raises(P.ShapeError, match="outside its operand"):
        run(REACHES[name], size)


@pytest.mark.parametrize("primitive", [Slice(0, 2, 7), Slice(0, 7, FREE.size), Reshape((7,))], ids=str)
def test_sizes_that_only_a_call_reveals_are_checked(primitive):
    with pytest.raises(P.ShapeError, match="outside its operand"):
        run(lambda x: x.apply(primitive), FREE.size)


def test_the_very_edges_may_be_read():
    assert run(lambda x: x.apply(Strided(Lattice((2, 3), (3, -1), 2))), FREE.size).tolist() == [[[1] * 3] * 2] * 2
    assert run(lambda x: correlated(x, (0, 2)), 6).shape == (2, 1, 1, 4)


def test_a_size_that_would_overflow_an_address_is_refused():
    with pytest.raises(P.ShapeError, match=r"the limit is 2\*\*44"):
        run(lambda x: x.reshape((1, 6)).apply(Broadcast((1 << 61, 6))).map("tanh").sum([0]), 6)


@pytest.mark.parametrize("table", [[0, 3], [-2, 0], [0]])
def test_a_table_must_lead_to_rows_that_exist(table):
    build, ours, theirs = Builder(), Space("ours"), Space("theirs")
    rows = Supplied(ours, theirs, 0)
    program = build.finish([build.input(Type(FLOAT32, theirs, (2,))).gather_rows(rows)])
    geometry = Geometry({}, {ours: Layout.of([2]), theirs: Layout.of([3])}, None, {rows: table})
    with pytest.raises(InvalidProgram, match="does not lead"):
        Executable(program, backend="cpu")([np.zeros((3, 2), "f")], geometry)


@pytest.mark.parametrize(
    ("part", "position", "value"), [("indices", 1, 3), ("indices", 0, -1), ("indptr", 1, 9), ("indptr", 3, 4)]
)
def test_sparse_data_that_was_changed_after_its_check_is_refused(part, position, value):
    build, data = Builder(), scipy.sparse.csr_matrix(np.eye(3, dtype="f"))
    product = build.input(Type(FLOAT32, BATCH, (3,), Storage.SPARSE)) @ build.input(Type(FLOAT32, NONE, (3, 2)))
    getattr(data, part)[position] = value
    with pytest.raises(P.DataError, match="sparse data does not fit"):
        Executable(build.finish([product]), backend="cpu")([data, np.ones((3, 2), "f")], Geometry({BATCH_SIZE: 3}))
