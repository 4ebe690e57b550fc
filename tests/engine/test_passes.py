"""What each pass gains: a figure of a small network, as Plait compiles it and with that pass switched off."""

import re

import numpy as np
import pytest

import plait as P
from plait._src.engine.backends.cpu.runner import CompiledProgram
from plait._src.engine.backends.cuda import cards
from plait._src.engine.backends.cuda.runner import cuda_schedule
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.options import PASSES, Options
from plait._src.engine.ir.geometry import BATCH_SIZE, Geometry
from plait._src.model.graph.explaining import explain
from support.cells import tagger
from support.programs import copies_of, program_of


def in_loops(schedule):
    return "".join(re.findall(r"^loop .*\n((?:  .*\n?)+)", schedule, re.MULTILINE))


def products(schedule):
    return re.findall(r"multiply\(.*\) (\d+ x \d+)", schedule)


def kernels(schedule):
    return len(re.findall(r"^ *kernel", schedule, re.MULTILINE))


def weights(*shape):
    return P.parameter(shape, init=0.1)


def recurrence(cell):
    return P.layers.Recurrence(cell)(P.sequence.input_variable(8))


def exponentials_of_constants():
    x = P.input_variable(8)
    return explain(x + P.exp(P.zeros_like(x))).count("exp(")


def products_in_a_loop_that_joins_input_and_state():
    return products(in_loops(explain(recurrence(lambda h, x: P.tanh(P.splice(x, h) @ weights(16, 8))))))


def products_of_a_window():
    x = P.sequence.input_variable(20)
    return products(explain(P.splice(P.sequence.past_value(x), x, P.sequence.future_value(x)) @ weights(60, 4)))


def parameters_that_a_loop_adds():
    model = recurrence(lambda h, x: P.tanh(x @ weights(8, 8) + h @ weights(8, 8) + weights(8)))
    return len(re.findall(r"\bin\d", in_loops(explain(model))))


def products_for_a_single_column():
    return products(explain(P.input_variable(8) @ weights(8, 1)))


def products_in_a_loop_with_two_gates():
    model = recurrence(lambda h, x: P.sigmoid(x + h @ weights(8, 8)) * P.tanh(h @ weights(8, 8)))
    return products(in_loops(explain(model)))


def python_in_a_loop_that_looks_up_its_state():
    model = recurrence(lambda h, x: P.reshape(P.one_hot(P.reduce_max(h + x, 0), 8, True) @ weights(8, 8), 8))
    return in_loops(explain(model)).count("host(")


def whether_a_mean_of_a_million_is_right():
    x = P.input_variable(1)
    mean = P.reduce_mean(x, P.Axis.all_axes()).eval({x: np.full((10**6, 1), 0.1, np.float32)})
    return abs(mean - 0.1) < 1e-7


def loops_that_end_with_their_sequences():
    unfold = P.layers.UnfoldFrom(lambda h: P.tanh(h + 1), lambda h: P.greater(h, 0.9))
    return explain(unfold(P.input_variable(1), P.sequence.input_variable(1))).count("(while ")


def kernels_for_a_bias():
    return kernels(explain(P.input_variable(8) @ weights(8, 8) + weights(8)))


def stored_copies_of_an_outer_product_that_is_read_twice():
    x = P.input_variable(8)
    outer = P.reshape(x, (8, 1)) * x
    return len(re.findall(r"^  v\d+: .*\(8, 8\)", explain(outer / P.reduce_sum(outer)), re.MULTILINE))


def kernels_around_a_loop():
    schedule = explain(P.exp(recurrence(lambda h, x: P.tanh(h @ weights(8, 40) @ weights(40, 8) + x))))
    return kernels(schedule) - kernels(in_loops(schedule))


def kernels_of_a_softmax():
    return kernels(explain(P.softmax(P.input_variable(8))))


def values_of_an_lstm_that_are_kept_for_every_frame():
    return len(re.findall(r"^  v\d+: f32\[\w+\]\(24\)$", explain(tagger()[2]), re.MULTILINE))


def updates_written_over_their_parameter():
    total = weights(8)
    return explain(P.assign(total, total + 1), gradient=True).count("written over")


def megabytes_of_gradient_for_three_rows_of_a_table():
    ids, table = P.input_variable(()), weights(1 << 16, 8)
    trainer = P.Trainer(None, P.reduce_sum(P.gather(table, ids)), P.sgd([table], 0.1))
    trainer.train_minibatch([1, 2, 3])
    (step,) = trainer._steps._compiled.values()
    plan = CompiledProgram(step.run.program, step.run.options)._plan
    return plan.offsets(Geometry({BATCH_SIZE: 3}).size)[1] >> 20


def layers_of_scratch_memory_for_ten():
    model = P.layers.For(range(10), lambda: P.layers.Dense(64, bias=False))(P.input_variable(64))
    rows = 10_000
    options = Options.from_environment()
    plan = CompiledProgram(program_of(model, options), options)._plan
    return plan.offsets(Geometry({BATCH_SIZE: rows}).size)[1] // (rows * 64 * 4)


def packed_copies_after_some_calls():
    matrix = weights(150, 150)
    model = P.input_variable(150) @ matrix
    for _ in range(5):
        model(np.ones((9, 150), np.float32))
    return len(copies_of(matrix))


def how_a_card_runs_a_loop():
    card = Target(cards.Properties("H100", 90, 132, 227 << 10, 80 << 30, True), "tf32")
    options = Options.from_environment()
    _, strategies = cuda_schedule(program_of(tagger()[2], options), options, card)
    return [type(strategy).__name__ for strategy in strategies.values()]


def sweeps_of(model, gradient=False):
    return re.findall(r"^sweep .* with (.*) in each lane", explain(model, gradient), re.MULTILINE)


def large_states_that_are_kept_for_every_frame():
    model = P.layers.SelectiveScan(32)(P.sequence.input_variable(32))
    return len(re.findall(r"f32\[defaultDynamicAxis\]\(32, 16\)$", explain(model, gradient=True), re.MULTILINE))


def lanes_of_a_wide_gated_sum():
    return sweeps_of(P.layers.Recurrence(P.layers.MinGRU(64))(P.sequence.input_variable(8)))


def lanes_of_a_tiny_lstm():
    return sweeps_of(recurrence(P.layers.LSTM(4)))


def lanes_of_a_filter():
    return set(sweeps_of(P.layers.Recurrence(lambda h, x: 0.9 * h + x)(P.sequence.input_variable(1))))


# A figure, its value with the pass, and its value without.
EFFECTS = {
    "simplify": (exponentials_of_constants, 0, 1),
    "split-products": (products_in_a_loop_that_joins_input_and_state, ["8 x 8"], ["16 x 8"]),
    "window-products": (products_of_a_window, ["20 x 12"], ["60 x 4"]),
    "hoist": (parameters_that_a_loop_adds, 0, 1),
    "thin-products": (products_for_a_single_column, [], ["8 x 1"]),
    "merge-products": (products_in_a_loop_with_two_gates, ["8 x 16"], ["8 x 8", "8 x 8"]),
    "native-indexing": (python_in_a_loop_that_looks_up_its_state, 0, 1),
    "stop-loops": (loops_that_end_with_their_sequences, 1, 0),
    "recompute": (large_states_that_are_kept_for_every_frame, 0, 1),
    "slices": (lanes_of_a_wide_gated_sum, ["a slice"], []),
    "tiny-states": (lanes_of_a_tiny_lstm, ["a sequence"], []),
    "parallel-time": (lanes_of_a_filter, {"a sequence", "a stretch of time"}, {"a sequence"}),
    "wide-sums": (whether_a_mean_of_a_million_is_right, True, False),
    "epilogue": (kernels_for_a_bias, 0, 1),
    "inline": (stored_copies_of_an_outer_product_that_is_read_twice, 0, 1),
    "widen-loops": (kernels_around_a_loop, 0, 1),
    "fuse": (kernels_of_a_softmax, 1, 5),
    "step-memory": (values_of_an_lstm_that_are_kept_for_every_frame, 1, 3),
    "in-place": (updates_written_over_their_parameter, 1, 0),
    "sparse-updates": (megabytes_of_gradient_for_three_rows_of_a_table, 0, 2),
    "reuse-memory": (layers_of_scratch_memory_for_ten, 2, 9),
    "keep-weights": (packed_copies_after_some_calls, 1, 0),
    "resident-loops": (how_a_card_runs_a_loop, ["Resident"], ["Graph"]),
}


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_has_its_effect(name, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    figure, with_pass, without_pass = EFFECTS[name]
    assert figure() == with_pass
    monkeypatch.setenv("PLAIT_DISABLE", name)
    assert figure() == without_pass != with_pass
