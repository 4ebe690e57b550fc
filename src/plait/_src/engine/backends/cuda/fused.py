"""How the threads of a launch divide a fused kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.backends.arguments import checked_table
from plait._src.engine.backends.cuda.cards import BLOCK, WARP
from plait._src.engine.backends.cuda.kernels import function_of, write_row, write_shared_scatter
from plait._src.engine.backends.cuda.places import Places, Words
from plait._src.engine.backends.cuda.routine import TEAM_ROWS, Routine
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.tasks import Kernel
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import power_of_two_from, typical, volume
from plait._src.engine.ir.tables import RowMap
from plait._src.engine.ir.types import NONE, Array

_SCATTERING_BLOCKS = 2
"""For each multiprocessor. Every warp reads all the indices, so more would mostly repeat that."""


@dataclass(frozen=True)
class Members:
    """For a map of rows to groups: where in this table each group's rows start, the last one's end, and those rows."""

    groups: RowMap

    def build(self, geometry: Geometry) -> Array:
        count = geometry.size(self.groups.source.rows)
        owners = checked_table(self.groups, geometry)[: geometry.size(self.groups.target.rows)]
        order = np.argsort(owners, kind="stable")
        starts = np.searchsorted(owners[order], np.arange(count + 1))
        return np.concatenate([starts + len(starts), order])


def largest_nest(kernel: Kernel) -> int:
    """Its typical number of elements in one row."""
    return max((typical(volume(nest.domain)) for nest in kernel.nests), default=1)


def fused_routine(kernel: Kernel, target: Target) -> Routine:
    return _by_entries(kernel, target) if kernel.shared_table else _by_rows(kernel, target)


def _by_rows(kernel: Kernel, target: Target) -> Routine:
    """A team takes a row at a time, or a group of rows that add to one target."""
    team_size = BLOCK if kernel.space == NONE else min(power_of_two_from(largest_nest(kernel) // 2), BLOCK)
    teams_in_block = BLOCK // team_size
    groups = kernel.groups
    words = Words()
    code = write_row(kernel, team_size, Places(kernel.space, words))
    # The next row will overwrite this one's temporary values.
    ending = ["__syncthreads();"] if code.waits and words.has_team_rows else []
    function = function_of("Team team", [*code.lines, *ending])

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        teams = rows if groups is None else geometry.size(groups.source.rows)
        if words.has_team_rows:
            teams = min(teams, TEAM_ROWS)
        blocks = target.blocks(-(-teams // teams_in_block))
        wanted_for_a_row = -(-geometry.size(code.width) // (2 * BLOCK)) if team_size == BLOCK else 1
        return blocks, max(target.blocks(blocks * wanted_for_a_row) // blocks, 1)

    if groups is None:
        return Routine(f"for_each_row<{team_size}>(*rows, {function});", words.arguments, grid)
    members = words.pointer(Members(groups), "const i64")
    count = words.number(groups.source.rows)
    return Routine(f"for_each_group<{team_size}>({members}, {count}, {function});", words.arguments, grid)


def _by_entries(kernel: Kernel, target: Target) -> Routine:
    """For a scatter from all rows into one table: warps divide its keys, and lanes its columns."""
    scatter = write_shared_scatter(kernel)
    most = _SCATTERING_BLOCKS * target.card.multiprocessors

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        for_columns = _between_one_and(most, -(-geometry.size(scatter.columns) // WARP))
        warps = min(geometry.size(scatter.keys), rows * geometry.size(scatter.updates))
        for_keys = _between_one_and(most // for_columns, -(-warps * WARP // BLOCK))
        return for_keys, for_columns

    return Routine(scatter.text, scatter.arguments, grid)


def _between_one_and(most: int, wanted: int) -> int:
    return max(min(wanted, most), 1)
