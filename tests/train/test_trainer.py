import numpy as np
import pytest
from train.record import Regression

import cntk
import plait as P


def squared_errors(run, data):
    return ((data[run.x] @ run.weights.value + run.bias.value - data[run.y]) ** 2).sum(1)


def test_reports_on_the_minibatch_before_the_update(backend):
    run = Regression("sgd")
    data, trainer = run.minibatch(2), run.trainer
    scores, losses = run.model.eval({run.x: data[run.x]}), squared_errors(run, data)
    error_rate = np.mean(scores.argmax(1) != data[run.y].argmax(1))
    assert trainer.test_minibatch(data) == error_rate
    updated, outputs = trainer.train_minibatch(data, outputs=[run.model.output])
    assert updated is True
    np.testing.assert_allclose(outputs[run.model.output], scores)
    assert trainer.previous_minibatch_loss_average == pytest.approx(losses.mean())
    assert trainer.previous_minibatch_evaluation_average == error_rate
    assert trainer.previous_minibatch_sample_count == trainer.total_number_of_samples_seen == 4
    assert (trainer.model, trainer.loss_function, trainer.evaluation_function) == (run.model, run.loss, run.metric)
    assert trainer.parameter_learners == (run.learner,)


@pytest.mark.parametrize(
    "form", [lambda a, b: a, lambda a, b: [a.output], lambda a, b: (a, None), lambda a, b: P.combine([a, b])]
)
def test_forms_of_a_criterion(form):
    run = Regression("sgd")
    run.trainer = P.Trainer(None, form(run.loss, run.metric), run.learner)
    assert run.train(range(2)) == Regression("sgd").train(range(2))


@pytest.mark.parametrize(
    "reduce, samples",
    [(lambda x: x, 5), (P.sequence.reduce_sum, 2), (lambda x: 1 * P.reduce_sum(x, P.Axis.all_axes()), 5)],
)
def test_samples_are_counted_along_the_axes_of_the_loss(reduce, samples):
    x, w = P.sequence.input_variable(1), P.parameter(1, init=1)
    loss, data = reduce(x * w), {x: [np.ones((3, 1)), np.ones((2, 1))]}
    assert P.Evaluator(loss).test_minibatch(data) == 5 / samples
    trainer = P.Trainer(None, loss, P.sgd([w], 1))
    trainer.train_minibatch(data)
    assert trainer.previous_minibatch_sample_count == samples
    assert w.value == 1 - 5 / samples


@pytest.mark.parametrize("dialect, samples", [(P, 2), (cntk, 5)])
def test_a_metric_for_each_sequence_is_averaged_over_sequences_except_in_cntk(dialect, samples):
    x, w = dialect.sequence.input_variable(1), dialect.parameter(1, init=1)
    trainer = dialect.Trainer(None, (x * w, dialect.sqrt(dialect.sequence.last(x))), dialect.sgd([w], 1))
    trainer.train_minibatch({x: [np.full((3, 1), 16), np.full((2, 1), 36)]})
    assert trainer.previous_minibatch_evaluation_average == 10 / samples


def test_a_new_list_of_rates_keeps_the_learners_epoch_size():
    run = Regression(lambda parameters: P.sgd(parameters, [0.2, 0.1], epoch_size=2))
    run.learner.reset_learning_rate([0, 0.01])
    run.train([0])
    assert run.learner.learning_rate() == 0.01


def test_empty_data_changes_nothing(backend):
    x, w = P.sequence.input_variable(1), P.parameter(1, init=1)
    trainer = P.Trainer(None, x * w, P.adam([w], 1))
    assert trainer.train_minibatch({}) is False
    trainer.train_minibatch({x: [np.ones((0, 1))]})
    assert (w.value, trainer.previous_minibatch_loss_average, trainer.total_number_of_samples_seen) == (1, 0, 0)


def test_a_learner_whose_rate_is_zero_rests():
    run = Regression("sgd")
    before, resting, working = (
        run.weights.value,
        P.sgd([run.weights], 0, l2_regularization_weight=1),
        P.sgd([run.bias], [0.1, 0]),
    )
    trainer = P.Trainer(None, run.loss, [resting, working])
    assert [trainer.train_minibatch(run.minibatch(0), is_sweep_end=n == 1) for n in range(3)] == [True, True, False]
    np.testing.assert_array_equal(run.weights.value, before)
    assert trainer.total_number_of_samples_seen == resting.total_number_of_samples_seen() == 6
    assert trainer.previous_minibatch_loss_average == pytest.approx(squared_errors(run, run.minibatch(0)).mean())


def test_minibatch_data_ends_a_sweep():
    run = Regression("sgd")
    for ends_sweep, rate in (False, 0.1), (True, 0.05):
        data = {x: P.io.MinibatchData(P.Value.create(x, v), 2, 2, ends_sweep) for x, v in run.minibatch(0).items()}
        run.trainer.train_minibatch(data)
        assert run.learner.learning_rate() == rate


def test_new_rates_and_sizes_compile_nothing(monkeypatch):
    run = Regression("adam")
    run.train([0])
    monkeypatch.setattr("plait._src.training.trainer.TrainingStep", None)
    run.learner.reset_learning_rate(0.5)
    run.train([1, 2])
    assert run.trainer.total_number_of_samples_seen == 9


def test_a_learner_may_cover_parameters_that_only_another_output_uses():
    x, inner, used, unused = P.input_variable(1), P.placeholder(), P.parameter(1), P.parameter(1)
    loss = 2 * P.as_block(P.combine([inner * used, inner * unused]), [(inner, x)], "Pair").outputs[0]
    P.Trainer(None, loss, P.sgd(loss.parameters, 1)).train_minibatch({x: [[3]]})
    assert (used.value, unused.value) == (-6, 0)


def test_a_changed_constant_is_noticed():
    x, w, scale = P.input_variable(1), P.parameter(1, init=1), P.constant(2)
    trainer = P.Trainer(None, (x * w * scale, x * scale), P.sgd([w], 1))
    for value in 2, 5:
        if value != scale.value:
            scale.value = value
        trainer.train_minibatch({x: [[1]]})
        assert trainer.test_minibatch({x: [[1]]}) == value
    assert w.value == 1 - 2 - 5


def test_dropout_is_on_only_in_training():
    x, w = P.input_variable(1000), P.parameter(1, init=1)
    zeros = P.reduce_sum(P.equal(P.dropout(x, 0.5), 0))
    trainer = P.Trainer(None, (x * w, zeros), P.sgd([w], 1))
    trainer.train_minibatch(np.ones((1, 1000)))
    assert 430 < trainer.previous_minibatch_evaluation_average < 570
    assert trainer.test_minibatch(np.ones((1, 1000))) == 0


def test_one_worker_trains_as_its_learner_does(tmp_path, capsys):
    def distributed(parameters):
        return P.data_parallel_distributed_learner(P.adam(parameters, 0.1))

    run, resumed = Regression(distributed), Regression(distributed)
    run.train(range(2))
    run.trainer.save_checkpoint(tmp_path / "saved")
    resumed.trainer.restore_from_checkpoint(tmp_path / "saved")
    assert resumed.train([2]) == Regression(lambda p: P.adam(p, 0.1)).train(range(3))
    learner = resumed.learner
    learner.reset_learning_rate(0.5)
    assert isinstance(learner, P.DistributedLearner) and learner.parameters == (resumed.weights, resumed.bias)
    assert (learner.learning_rate(), learner.total_number_of_samples_seen) == (0.5, 9)
    assert (learner.minibatch_size, learner.is_compatible_mode()) == (P.IGNORE, False)
    learner.restore_from_checkpoint(run.learner.create_checkpoint())
    assert learner.total_number_of_samples_seen == 5
    communicator = learner.communicator()
    communicator.barrier()
    assert (P.Communicator.rank(), P.Communicator.num_workers(), P.mpi_communicator().is_main()) == (0, 1, True)
    assert communicator.workers() == [P.WorkerDescriptor(0, communicator.current_worker().host_id)]
    P.Communicator.finalize()
    run.trainer.print_node_timing()
    P.Evaluator(run.metric).print_node_timing()
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "mistake, words",
    [
        (lambda r: P.Trainer(P.layers.Dense(2), r.loss, r.learner), "model has not been applied"),
        (lambda r: P.Trainer(None, (P.squared_error, None), r.learner), "loss must be a Function"),
        (lambda r: P.Trainer(None, (r.loss, r.metric, r.model), r.learner), "3 parts"),
        (lambda r: P.Trainer(None, r.loss, []), "at least one learner"),
        (lambda r: P.Trainer(None, r.loss, P.sgd), "is not a learner"),
        (lambda r: P.Trainer(None, r.loss, [r.learner, P.sgd([r.bias], 1)]), "two learners update .*'b'"),
        (lambda r: P.Trainer(None, r.loss.clone("clone"), r.learner), "not part of the model"),
        (lambda r: P.Trainer(r.model, P.reduce_sum(r.y), r.learner), "depends on none"),
        (lambda r: P.Trainer(None, r.loss, r.learner, print), "not a progress writer"),
        (lambda r: P.Trainer(None, r.loss, r.learner).test_minibatch(r.minibatch(0)), "no metric"),
        (lambda r: P.Trainer(None, r.loss, r.learner).previous_minibatch_evaluation_average, "no metric"),
        (lambda r: P.Evaluator(P.combine([r.loss, r.metric])), "one output"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(P.PlaitError, match=words):
        mistake(Regression("sgd"))
