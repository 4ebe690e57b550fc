"""The manifests that native code fills for new sizes, against what Python and NumPy say that they should hold."""

import ctypes
import itertools

import numpy as np
import pytest

import plait as P
from plait._src.base.errors import InvalidProgram
from plait._src.engine.backends.arguments import ManifestLayout, StepStarts
from plait._src.engine.backends.cpu.manifests import Manifest, ManifestTemplate
from plait._src.engine.backends.cpu.row_tables import native_table
from plait._src.engine.backends.cpu.runner import CompiledProgram
from plait._src.engine.backends.cpu.shares import Shares
from plait._src.engine.compiler.bounds import Bounds
from plait._src.engine.compiler.buffers import RingRow
from plait._src.engine.compiler.memory import MemoryPlan
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.ir import stretches, tables
from plait._src.engine.ir.axis_rules import Sliced
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.sizes import Symbol
from plait._src.engine.ir.stretches import StretchOf
from plait._src.engine.ir.types import Space
from plait._src.model.graph.lowering import input_space
from support.cells import tagger
from support.programs import TIME, over_time, program_of

OTHER = Space("other")
RNG = np.random.default_rng(0)
LENGTHS = [[], [0], [1], [0, 0], [3, 3, 3], [2, 0, 3, 2], [1] * 30 + [90], *(RNG.integers(0, 12, n) for n in range(20))]


def manifest_with(arguments):
    layout = ManifestLayout()
    slots = [layout.slot(x) for x in arguments]
    layout.close(MemoryPlan(Schedule([]), 1, Options()))
    return Manifest(ManifestTemplate(layout, Bounds(Builder().finish([])), [], [], 0)), slots


def table_at(manifest, slot, count):
    return list((ctypes.c_int64 * count).from_address(int(manifest.words[slot])))


def tables_of(axis):
    ends = [tables.Frame(axis, step) for step in (0, 2, -1, -3, 100)]
    ends += [stretches.Entrance(axis, direction) for direction in (1, -1)]
    rules = Sliced(1, None), Sliced(None, -1), Sliced(-3, None), Sliced(2, 9, 3), Sliced(-20, -2, 2), Sliced(5, 2)
    origins = [tables.Origin(Space(f"{axis} {rule}", parent=axis, rule=rule)) for rule in rules]
    return [
        *origins,
        StretchOf(axis),
        *(kind(axis) for kind in (tables.Time, tables.Owner, tables.Padded, StepStarts)),
        *(tables.Shifted(axis, steps) for steps in (1, -1, 3, -4, 2**40)),
        *(RingRow(axis, depth) for depth in (1, 2, 5)),
        *ends,
        *map(tables.Inverse, [*ends, *origins, tables.Padded(axis)]),
    ]


def test_native_tables_equal_numpys():
    recipes = [*tables_of(TIME), *tables_of(OTHER)]
    assert all(map(native_table, recipes))
    recipes.append(tables.Counting(TIME))
    manifest, slots = manifest_with(recipes)
    for lengths in LENGTHS:
        geometry = Geometry(layouts={TIME: Layout.of(lengths), OTHER: Layout.of([n // 2 for n in lengths[::-1]])})
        manifest.resize(geometry)
        for recipe, slot in zip(recipes, slots, strict=True):
            expected = recipe.build(geometry).tolist() or [0]
            assert table_at(manifest, slot, len(expected)) == expected, (recipe, lengths)


def test_a_frames_position_counts_through_the_sequences_in_turn():
    for lengths in LENGTHS:
        layout = Layout.of(lengths)
        frames = [(sequence, time) for sequence, length in enumerate(lengths) for time in range(length)]
        assert [frames[n] for n in layout.position] == list(zip(layout.owner, layout.time, strict=True))


@pytest.mark.parametrize(
    ("lengths", "threads", "weight_bytes", "expected"),
    [
        ([5] * 8, 2, 0, [0, 4, 8]),
        ([5] * 9, 3, 0, [0, 3, 6, 9]),
        ([2, 2, 40, 2, 2], 2, 0, [0, 1, 5]),
        ([7], 1, 0, [0, 1]),
        ([5] * 8, 2, 1 << 21, [-1, -1, -1]),
        ([5], 2, 1 << 19, [-1, -1, -1]),
    ],
)
def test_threads_get_even_shares_of_a_loop(lengths, threads, weight_bytes, expected):
    manifest, (slot,) = manifest_with([Shares(TIME, threads, weight_bytes, 0)])
    manifest.resize(over_time(lengths))
    assert table_at(manifest, slot, threads + 1) == expected


def test_every_sequence_is_in_one_share():
    manifest, slots = manifest_with([Shares(TIME, threads, 0, 0) for threads in range(1, 8)])
    for lengths, (threads, slot) in itertools.product(LENGTHS, enumerate(slots, 1)):
        manifest.resize(over_time(lengths))
        cuts = table_at(manifest, slot, threads + 1)
        assert cuts == sorted(cuts) and (cuts[0], cuts[-1]) == (0, len(lengths))


def test_the_arena_is_laid_out_as_its_plan_says():
    model = tagger()[2]
    compiled = CompiledProgram(program_of(model, Options()), Options())
    for lengths in LENGTHS:
        geometry = Geometry(layouts={input_space(model.arguments[0].dynamic_axes): Layout.of(lengths)})
        manifest = compiled._prepare(geometry).manifest
        offsets, size = compiled._plan.offsets(geometry.size)
        assert (manifest.offsets.tolist(), manifest.arena_bytes) == ([*offsets, size], size)


def test_sizes_beyond_64_bits_are_refused_and_do_not_wrap_around():
    free = Symbol("free")
    manifest, (slot,) = manifest_with([free.size * free.size - 1])
    manifest.resize(Geometry({free: 2**30}))
    assert manifest.words[slot] == 2**60 - 1
    with pytest.raises(P.ShapeError, match="too large"):
        manifest.resize(Geometry({free: 2**32}))


def test_a_negative_length_reaches_no_table():
    with pytest.raises(InvalidProgram, match="-1 frames"):
        Layout.of([3, -1])


def test_a_manifest_that_has_served_other_sizes_checks_its_inputs_again():
    x = P.sequence.input_variable(3)
    compiled = CompiledProgram(program_of(P.exp(x), Options()), Options())
    rows, axis = np.zeros((12, 3), np.float32), input_space(x.dynamic_axes)
    for first in range(12):
        assert (compiled([rows], Geometry(layouts={axis: Layout.of([first, 12 - first])}))[0] == 1).all()
    with pytest.raises(InvalidProgram, match="with 39 elements"):
        compiled([rows], Geometry(layouts={axis: Layout.of([6, 7])}))
