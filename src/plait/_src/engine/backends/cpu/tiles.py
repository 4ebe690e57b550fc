"""The register tile that every dense product and convolution runs on, and the loops that cover a block with it."""

from __future__ import annotations

from itertools import product

from plait._src.engine.backends.cpu.assembly import (
    INT,
    KEEP_IN_L1,
    KEEP_IN_L2,
    POINTER,
    Code,
    Integer,
    Module,
    Pointer,
    Term,
    Variable,
    element_type,
    vector_type,
)
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.ir.types import ALIGNMENT, DType

_FEW_ROWS, _AHEAD = 4, 4096
"""A tile of so few rows waits for its weights. It fetches those that lie this many bytes on, in place of `extra`."""
_TILE_PARAMETERS = [INT, POINTER, INT, INT, POINTER, POINTER, INT, POINTER, INT, INT, POINTER, INT, INT]


class Tiles:
    """Writes a tile for each number of rows and of vectors, with the other sizes as arguments.

    A tile computes c = a @ b (+ addend) in registers. If `windowed`, row k of b starts at `b + table[k]`.
    Otherwise its rows are whole vectors, `b_row` apart, and the tile meanwhile fetches `extra` into the cache.
    If it `reads_panels`, what follows b in memory is what will be read next.
    """

    def __init__(
        self, module: Module, target: Target, dtype: DType, windowed: bool, reads_panels: bool = False
    ) -> None:
        self.module, self.windowed, self._reads_panels = module, windowed, reads_panels
        self.element, self.itemsize = element_type(dtype), dtype.itemsize
        self.lanes, self.rows, self.vectors = target.lanes(dtype), target.tile_rows, target.tile_vectors
        self.panel = self.lanes * self.vectors
        names = [self._write(rows + 1, vectors + 1) for rows, vectors in product(range(self.rows), range(self.vectors))]
        module.globals["tiles"] = (
            f"@tiles = private constant [{len(names)} x ptr] [{', '.join(f'ptr @{n}' for n in names)}]"
        )

    def _write(self, rows: int, vectors: int) -> str:
        code = self.module.function(f"tile{rows}x{vectors}", _TILE_PARAMETERS)
        depth, _, a_row, a_step, _, _, c_row, _, addend_row, columns, extra, extra_step, b_row = code.parameters
        a, b, c, addend = (Pointer(code.parameters[n], self.element) for n in (1, 4, 5, 7))
        lanes, cells = self.lanes, list(product(range(rows), range(vectors)))
        last = code.first_lanes(columns - (vectors - 1) * lanes, lanes)
        masks = [*[None] * (vectors - 1), last]
        sums = {cell: Variable(code.term(0, vector_type(self.element, lanes))) for cell in cells}
        a_rows, c_rows, addend_rows = (
            [base + step * r for r in range(rows)] for base, step in ((a, a_row), (c, c_row), (addend, addend_row))
        )
        for r, v in cells:
            (c_rows[r] + v * lanes).prefetch(KEEP_IN_L1)
        with code.when(addend.is_set):
            for r, v in cells:
                (addend_rows[r] + v * lanes).prefetch(KEEP_IN_L1)
        with code.loop(0, depth) as k:
            if self.windowed:
                start = b + Pointer(extra, INT)[k]
                weights = [(start + v * lanes).load(lanes, masks[v]) for v in range(vectors)]
            else:
                weights = [(b + k * b_row + v * lanes).load(lanes) for v in range(vectors)]
                self._prefetch(rows, b + k * b_row, Pointer(extra, "i8") + k * extra_step)
            along = k * a_step
            for r in range(rows):
                x = a_rows[r][along].splat(lanes)
                for v in range(vectors):
                    sums[r, v].set(x.times_plus(weights[v], sums[r, v].get()))
        with code.when(addend.is_set):
            for r, v in cells:
                sums[r, v].set(sums[r, v].get() + (addend_rows[r] + v * lanes).load(lanes, masks[v]))
        # With AVX2 on AMD's processors, a masked store takes as long as a dozen plain ones.
        for relation, stored in (("==", None), ("!=", last)):
            with code.when(columns.test(relation, vectors * lanes)):
                for r, v in cells:
                    (c_rows[r] + v * lanes).store(sums[r, v].get(), masks[v] and stored)
        return code.name

    def _prefetch(self, rows: int, weights: Pointer, extra: Pointer) -> None:
        row_bytes = self.panel * self.itemsize
        if self._reads_panels and rows <= _FEW_ROWS:
            for offset in range(0, row_bytes, ALIGNMENT):
                (weights + (_AHEAD + offset) // self.itemsize).prefetch(KEEP_IN_L1)
            return
        for line in range(1 + (row_bytes > ALIGNMENT)):
            (extra + line * ALIGNMENT).prefetch(KEEP_IN_L2)

    def call(self, code: Code, rows: Term, columns: Term, *arguments: Integer | Pointer, b_row: Integer = 0) -> None:
        """`arguments`: depth, a, a_row, a_step, b, c, c_row, addend, addend_row, extra, extra_step."""
        which = (rows - 1) * self.vectors + (columns - 1) // self.lanes
        tile = Pointer(Term(code, POINTER, "@tiles"), POINTER)[which]
        code.call(tile, "void", *arguments[:-2], columns, *arguments[-2:], b_row)

    def even_rows(self, remaining: Term) -> Term:
        """Rows for the next tile, such that none is left with too few to keep the multipliers busy."""
        return remaining.divided_up(remaining.divided_up(self.rows))


def null(code: Code, element: str) -> Pointer:
    return Pointer(Term(code, POINTER, "null"), element)


def either(condition: Term, chosen: Pointer, otherwise: Pointer) -> Pointer:
    return Pointer(condition.choose(chosen.address, otherwise.address), chosen.element)
