"""Updates of only the rows that a minibatch looks up, against updates of the whole table."""

import numpy as np
import pytest

import cntk as C
import plait as P
from support import lookups
from support.lookups import check_against_dense


@pytest.mark.parametrize("make", lookups.LOOKUPS)
def test_each_kind_of_lookup_gets_the_dense_result(make, monkeypatch):
    check_against_dense(make, lambda parameters: P.adagrad(parameters, 0.1), monkeypatch)


def clipped(learner, **options):
    return lambda parameters: learner(parameters, 0.1, gradient_clipping_threshold_per_sample=0.02, **options)


LEARNERS = {
    "sgd": (P, lambda x: P.sgd(x, 0.1), True),
    "CNTK's sgd": (C, lambda x: C.sgd(x, C.learning_parameter_schedule_per_sample([0.1, 0.01], 8)), True),
    "clipped elements": (P, clipped(P.sgd), True),
    "clipped norm": (C, clipped(C.adagrad, need_ave_multiplier=False, gradient_clipping_with_truncation=False), True),
    "a mean multiplier": (C, lambda x: C.adagrad(x, 0.1), False),
    "l1": (P, lambda x: P.sgd(x, 0.1, l1_regularization_weight=0.1), False),
    "l2": (P, lambda x: P.adagrad(x, 0.1, l2_regularization_weight=0.1), False),
    "momentum": (P, lambda x: P.momentum_sgd(x, 0.1, 0.9), False),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_only_a_rule_that_leaves_other_rows_alone_skips_them(name, monkeypatch):
    dialect, learn, is_sparse = LEARNERS[name]
    check_against_dense(lookups.one_hot, learn, monkeypatch, dialect, is_sparse)


def test_a_table_that_is_also_an_output_layer_is_updated_whole(monkeypatch):
    check_against_dense(lookups.tied_to_the_output, lambda x: P.sgd(x, 0.01), monkeypatch, is_sparse=False)


def test_the_reference_gives_the_same_meaning(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    check_against_dense(lookups.tied, lambda x: P.adagrad(x, 0.1), monkeypatch)


def test_noise_reaches_every_row(monkeypatch):
    lookups.narrow_small_tables(monkeypatch)
    (after, _), _ = lookups.trained(lookups.one_hot, lambda x: P.sgd(x, 0.1, gaussian_noise_injection_std_dev=0.1))
    assert (after != lookups.table().value).all()


@pytest.mark.parametrize("options", [{"clip_norm": 0.05}, {"l2": 0.1}], ids=str)
def test_fit_clips_and_decays_as_with_a_dense_update(options, monkeypatch):
    def fitted():
        words = P.input_variable((), np.int64)
        model, data = P.gather(lookups.table(), words) @ P.parameter((6, 1), init=1), np.arange(24) % 5
        P.fit(model, data, data, learner=P.sgd(model.parameters, 0.5), epochs=2, progress=False, **options)
        return model.table.value

    dense = fitted()
    lookups.narrow_small_tables(monkeypatch)
    np.testing.assert_allclose(fitted(), dense, rtol=1e-5, atol=1e-6)


def test_a_large_table_gets_the_sums_of_its_repeated_ids_and_is_untouched_by_a_bad_batch():
    ids, table = P.input_variable((), np.int64), P.parameter((51200, 16), init=1)
    trainer = P.Trainer(None, P.reduce_sum(P.gather(table, ids)), P.sgd([table], 1.0))
    trainer.train_minibatch(np.array([7, 0, 7, 7]))
    with pytest.raises(P.DataError, match="only 51200 entries"):
        trainer.train_minibatch(np.array([7, 51200]))
    expected = np.ones(table.shape)
    expected[[0, 7]] = [[0.75], [0.25]]
    np.testing.assert_array_equal(table.value, expected)
    assert all(step._touched for step in trainer._steps._compiled.values())


def test_a_minibatch_with_ids_for_most_of_the_table_updates_it_whole():
    ids, table = P.input_variable((), np.int64), P.parameter((1 << 12, 128), init=0)
    trainer = P.Trainer(None, P.reduce_sum(P.gather(table, ids)), P.sgd([table], 1.0))
    for batch in (np.arange(1 << 12), np.array([5]), np.arange(1 << 12)):
        trainer.train_minibatch(batch)
    expected = np.full(table.shape, -(2.0**-11))
    expected[5] -= 1
    np.testing.assert_array_equal(table.value, expected)
    assert [bool(step._touched) for step in trainer._steps._compiled.values()] == [True, False]
