"""The register tile that every dense product and convolution runs on, and the loops that cover a block with it.

General arithmetic is not fused into a tile, so tiles compile once for each processor and not once for each cell. Inside
a loop, the kernel that follows a product finds its result in the cache anyway.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

from plait._src.engine.backends.cpu.assembly import (
    BYTE,
    INT,
    KEEP_IN_L1,
    KEEP_IN_L2,
    POINTER,
    Module,
    Pointer,
    Term,
    Variable,
    element_type,
    vector_type,
)
from plait._src.engine.backends.cpu.routine import inner_function
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.backends.records import Elements, Number, Record, flattened
from plait._src.engine.ir.types import ALIGNMENT, DType

_FEW_ROWS = 4
_AHEAD = 4096
"""A tile of so few rows waits for its weights. It fetches those that lie this many bytes on, in place of `extra`."""


@dataclass(frozen=True)
class TileArguments(Record):
    """For c = a @ b + addend, where the addend may be null. A field that ends in `_row` is the stride between rows."""

    depth: Number
    a: Elements
    a_row: Number
    a_step: Number
    """The stride between the columns of a."""
    b: Elements
    c: Elements
    c_row: Number
    addend: Elements
    addend_row: Number
    columns: Number
    extra: Elements
    """What to fetch into the cache. A windowed tile has its table here."""
    extra_step: Number = 0
    """In bytes, for each row of b."""
    b_row: Number = 0


class Tiles:
    """Writes a tile for each number of rows and of vectors, with the other sizes as arguments.

    A tile computes c = a @ b (+ addend) in registers. If `windowed`, row k of b starts at `b + extra[k]`.
    Otherwise its rows are whole vectors, `b_row` apart, and the tile meanwhile fetches `extra` into the cache.
    If it `reads_panels`, what follows b in memory is what will be read next.
    """

    def __init__(
        self, module: Module, target: Target, dtype: DType, windowed: bool, reads_panels: bool = False
    ) -> None:
        self.module = module
        self.windowed = windowed
        self._reads_panels = reads_panels
        self.element = element_type(dtype)
        self.itemsize = dtype.itemsize
        self.lanes = target.lanes(dtype)
        self.rows = target.tile_rows
        self.vectors = target.tile_vectors
        self.panel = self.lanes * self.vectors
        shapes = product(range(1, self.rows + 1), range(1, self.vectors + 1))
        names = [self._write(rows, vectors) for rows, vectors in shapes]
        addresses = ", ".join(f"ptr @{name}" for name in names)
        module.globals["tiles"] = f"@tiles = private constant [{len(names)} x ptr] [{addresses}]"

    def _write(self, rows: int, vectors: int) -> str:
        """Returns the name of the tile's function."""
        code, given = inner_function(self.module, f"tile{rows}x{vectors}", TileArguments, self.element)
        lanes = self.lanes
        cells = list(product(range(rows), range(vectors)))
        last_mask = code.first_lanes(given.columns - (vectors - 1) * lanes, lanes)
        masks = [last_mask if v == vectors - 1 else None for v in range(vectors)]
        sums = {cell: Variable(code.term(0, vector_type(self.element, lanes))) for cell in cells}
        a_rows = [given.a + given.a_row * r for r in range(rows)]
        c_rows = [given.c + given.c_row * r for r in range(rows)]
        addend_rows = [given.addend + given.addend_row * r for r in range(rows)]
        for r, v in cells:
            (c_rows[r] + v * lanes).prefetch(KEEP_IN_L1)
        with code.when(given.addend.is_set):
            for r, v in cells:
                (addend_rows[r] + v * lanes).prefetch(KEEP_IN_L1)
        with code.loop(0, given.depth) as k:
            weights = self._row_of_b(given, k, rows, masks)
            along = k * given.a_step
            for r in range(rows):
                factor = a_rows[r][along].splat(lanes)
                for v in range(vectors):
                    sums[r, v].set(factor.times_plus(weights[v], sums[r, v].get()))
        with code.when(given.addend.is_set):
            for r, v in cells:
                sums[r, v].set(sums[r, v].get() + (addend_rows[r] + v * lanes).load(lanes, masks[v]))
        # With AVX2 on AMD's processors, a masked store takes as long as a dozen plain ones.
        with code.when(given.columns.test("==", vectors * lanes)):
            for r, v in cells:
                (c_rows[r] + v * lanes).store(sums[r, v].get())
        with code.when(given.columns.test("!=", vectors * lanes)):
            for r, v in cells:
                (c_rows[r] + v * lanes).store(sums[r, v].get(), masks[v])
        return code.name

    def _row_of_b(self, given: TileArguments, k: Term, rows: int, masks: list[Term | None]) -> list[Term]:
        """The vectors of row k, one for each mask."""
        lanes = self.lanes
        if self.windowed:
            start = given.b + Pointer(given.extra.address, INT)[k]
            return [(start + v * lanes).load(lanes, mask) for v, mask in enumerate(masks)]
        vectors = [(given.b + k * given.b_row + v * lanes).load(lanes) for v in range(len(masks))]
        self._prefetch(rows, given.b + k * given.b_row, Pointer(given.extra.address, BYTE) + k * given.extra_step)
        return vectors

    def _prefetch(self, rows: int, weights: Pointer, extra: Pointer) -> None:
        row_bytes = self.panel * self.itemsize
        if self._reads_panels and rows <= _FEW_ROWS:
            for offset in range(0, row_bytes, ALIGNMENT):
                (weights + (_AHEAD + offset) // self.itemsize).prefetch(KEEP_IN_L1)
            return
        lines = 2 if row_bytes > ALIGNMENT else 1
        for line in range(lines):
            (extra + line * ALIGNMENT).prefetch(KEEP_IN_L2)

    def call(self, rows: Term, arguments: TileArguments) -> None:
        """Run the tile that has so many rows, and enough vectors for the columns."""
        code = rows.code
        which = (rows - 1) * self.vectors + (arguments.columns - 1) // self.lanes
        tile = Pointer(Term(code, POINTER, "@tiles"), POINTER)[which]
        code.call(tile, "void", *flattened(arguments))

    def even_rows(self, remaining: Term) -> Term:
        """Rows for the next tile, such that none is left with too few to keep the multipliers busy."""
        return remaining.divided_up(remaining.divided_up(self.rows))
