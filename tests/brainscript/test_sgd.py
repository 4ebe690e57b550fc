"""The SGD block, against its formulas in NumPy."""

import json
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import plait
from plait._src.cntk.brainscript.config import parse
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.sgd.adjusting import Progress
from plait._src.cntk.brainscript.sgd.searching import search_rate, search_size
from plait._src.cntk.brainscript.sgd.settings import AutoAdjust
from plait._src.formats.dictionary import read_dictionary, write_dictionary
from support.configurations import Job, X, Y, numbers, weights, write_data

RATES = "learningRatePerSample = "
LOSSES = r"\[Training\] mse = "


@pytest.fixture
def job(tmp_path, monkeypatch, capsys):
    return Job(tmp_path, monkeypatch, capsys)


def by_hand(rates, sizes, momentum, *, x=X, clip=math.inf, l1=0, l2=0, nag=False, bias_rate=1, target=None):
    """`momentum` gives the share kept from an epoch's number and a minibatch's samples."""
    values = {"W": np.full((3, 2), 0.1), "b": np.full(2, 0.2)}
    velocities, variances, count = dict.fromkeys(values, 0), dict.fromkeys(values, 0), 0
    for epoch, (rate, size) in enumerate(zip(rates, sizes, strict=True)):
        for start in range(0, len(x), size):
            part = x[start : start + size]
            n, error = len(part), 2 * (part @ values["W"] + values["b"] - Y[start : start + size])
            mu, rho = momentum(epoch, n), math.exp(-n / 720000)
            count = rho * count + (1 - rho) * n
            for name, g, eta in ("W", part.T @ error, rate), ("b", error.sum(0), rate * bias_rate):
                g = np.clip(g, -clip * n, clip * n) + l2 * n * values[name]
                if target:
                    variances[name] = rho * variances[name] + (1 - rho) * g * g
                    g = g * np.minimum(10, target * np.sqrt(count / variances[name]))
                push = (1 if target else eta) * (1 - mu) * g
                v = velocities[name] = mu * velocities[name] + push
                w = values[name] - (eta * v if target else mu * v + push if nag else v)
                values[name] = np.sign(w) * np.maximum(abs(w) - eta * l1 * n, 0)
    return values


def default_momentum(epoch, n):
    return 0.9 ** (n / 4)


def assert_weights(expected, path="out/model"):
    for name, value in weights(path).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-7)


def test_schedules_per_minibatch(job):
    job(sgd="learningRatesPerSample=default; learningRatesPerMB=0.08*2:0.03; minibatchSize=4:3; momentumPerMB=0:0.5")
    assert_weights(by_hand([0.08 / 4, 0.08 / 3, 0.01], [4, 3, 3], lambda epoch, n: 0.5 ** (n / 3) if epoch else 0))


def test_penalties_clipping_nesterov_and_multipliers(job):
    options = "L1RegWeight=0.1; L2RegWeight=0.2; clippingThresholdPerSample=1; useNAG=true; momentumAsTimeConstant=9"
    job("biasRate=3", sgd=options)
    expected = by_hand(
        [0.02] * 3, [4] * 3, lambda _, n: math.exp(-n / 9), clip=1, l1=0.1, l2=0.2, nag=True, bias_rate=3
    )
    assert_weights(expected)


def test_fsadagrad(job):
    job(sgd="gradUpdateType=fsadagrad; fsAdagradTargetAvDenom=0.5; momentumPerSample=0.8")
    assert_weights(by_hand([0.02] * 3, [4] * 3, lambda _, n: 0.8**n, target=0.5))


def test_a_criterion_is_the_minibatchs_total_to_what_reads_it(job):
    more = "more=total = Sqrt (mse) + 3 * MatrixL1Reg (W)"
    log = job(more, sgd="trainCriterionNodeName=total; maxEpochs=1; minibatchSize=10; momentumPerMB=0")
    error = X @ np.full((3, 2), 0.1) + 0.2 - Y
    norm = np.linalg.norm(error)
    assert f"total = {(norm + 1.8) / 10:.8f} * 10;" in log
    assert_weights({"W": 0.1 - 0.02 * (X.T @ error / norm + 3), "b": 0.2 - 0.02 * error.sum(0) / norm})


def test_the_first_tagged_criterion_by_name_is_trained(job):
    config = Path("job.cntk").read_text().replace("criterionNodes = (mse) ;", "")
    Path("job.cntk").write_text(config.replace("(y, z)", "(y, z, tag = 'criterion')"))
    assert "[Training] both = " in job("more=both = Plus (mse, MatrixL2Reg (b), tag = 'criterion')")


def test_clipping_by_norm(job):
    clipping = "clippingThresholdPerSample=0.5; gradientClippingWithTruncation=false"
    job(sgd=f"maxEpochs=1; minibatchSize=10; momentumPerMB=0; {clipping}")
    error = 2 * (X @ np.full((3, 2), 0.1) + 0.2 - Y)
    steps = [0.02 * g * min(1, 5 / np.linalg.norm(g)) for g in (X.T @ error, error.sum(0))]
    assert_weights({"W": 0.1 - steps[0], "b": 0.2 - steps[1]})


@pytest.mark.parametrize(
    ("options", "learner"),
    [
        ("gradUpdateType=AdaGrad", lambda *given: plait.adagrad(*given)),
        ("gradUpdateType=AdaGrad; normWithAveMultiplier=false", lambda *given: plait.adagrad(*given, False)),
        ("gradUpdateType=RmsProp; rms_wgt_inc=1.5", lambda *given: plait.rmsprop(*given, 0.99, 1.5, 0.75, 10, 0.1)),
    ],
)
def test_adaptive_rules_are_pythons(job, options, learner):
    job(sgd=options)
    loss = plait.combine([Network.load("out/model.0")["mse"]])
    trainer = plait.Trainer(None, loss, learner(loss.parameters, plait.learning_parameter_schedule_per_sample(0.02)))
    for start in [0, 4, 8] * 3:
        trainer.train_minibatch({x: [{"x": X, "y": Y}[x.name][start : start + 4]] for x in loss.arguments})
    assert_weights({x.name: x.value for x in loss.parameters})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tensorboard_logs(job):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    log = job(sgd="tensorBoardLogDir=board; tensorBoardNumMBsToLogResult=2; numMBsToShowResult=2")
    logs = reading.EventAccumulator("board").Reload()
    for tag, steps, line in ("summary", [1, 2, 3], LOSSES), ("minibatch", [8, 18, 28], r"Minibatch\[.*mse = "):
        assert [point.step for point in logs.Scalars(f"{tag}/mse")] == steps
        assert [point.value for point in logs.Scalars(f"{tag}/mse")] == pytest.approx(numbers(line, log))
    assert "Times" in {node.op for node in logs.Graph().node}


def test_statistics_are_precomputed_even_if_one_needs_another(job):
    write_data("data.ctf", X + 1e6, Y)
    job("features=MeanVarNorm(3 * MeanVarNorm(x))")
    assert_weights(by_hand([0.02] * 3, [4] * 3, default_momentum, x=(X - X.mean(0)) / X.std(0)))


def test_files_and_log_lines(job):
    log = job(
        "train=[cvReader=[readerType=CNTKTextFormatReader; file=data.ctf; input=$streams$]]", "numMBsToShowResult=2"
    )
    assert sorted(os.listdir("out")) == ["model", "model.0", "model.1", "model.2", "model.ckp"]
    final = weights()
    loss = ((X @ final["W"] + final["b"] - Y) ** 2).sum() / 10
    assert f"Finished Epoch[ 3 of 3]: [Validate] mse = {loss:.8f} * 10\n" in log
    assert " Epoch[ 2 of 3]-Minibatch[   1-   2, 80.00%]: mse = " in log
    assert "effective momentum = 0.900000  momentum as time constant = 38.0 samples" in log
    assert log.endswith("\nCOMPLETED.\n") and "WARNING" not in log
    assert "No further training is necessary." in job()


RANDOM_RUN = (
    "features=Dropout(BatchNormalizationLayer{}(x))",
    "reader=[randomize=true]",
    "train=[SGD=[AutoAdjust=[autoAdjustLR=adjustAfterEpoch; reduceLearnRateIfImproveLessThan=0.9; loadBestModel=f]]]",
)


def test_a_run_that_is_stopped_at_any_save_resumes_bit_for_bit(job):
    options = "maxEpochs=4; epochSize=7; dropoutRate=0.2; gaussianNoiseInjectStd=0.001"
    job(*RANDOM_RUN, "modelPath=whole/model", sgd=options + "; keepCheckPointFiles=true")
    for kept in ["model.0", "model.0.ckp"], ["model.2", "model.2.ckp", "model.3"], ["model.3", "model.3.ckp"]:
        shutil.rmtree("out", ignore_errors=True)
        Path("out").mkdir()
        for name in kept:
            shutil.copy(f"whole/{name}", "out")
        assert f"Loading network from 'out/{kept[0]}'" in job(*RANDOM_RUN, sgd=options)
        for name, value in weights().items():
            np.testing.assert_array_equal(value, weights("whole/model")[name])


def test_a_checkpoint_of_version_1_resumes(job):
    shutil.copytree(Path(__file__).parent / "fixtures" / "sgd_version_1", "out")
    assert len(numbers(LOSSES, job())) == 2
    assert_weights(by_hand([0.02] * 3, [4] * 3, default_momentum))


@pytest.mark.parametrize(
    "change",
    [{"best_validation": {"mse": []}}, {"samples": "1"}, {"searched_rates": [math.inf]}, {"recent_criteria": {}}],
)
def test_a_checkpoint_with_impossible_progress_is_refused(job, change):
    shutil.copytree(Path(__file__).parent / "fixtures" / "sgd_version_1", "out")
    state = read_dictionary("out/model.1.ckp")
    write_dictionary(state | {"progress": json.dumps(json.loads(state["progress"]) | change)}, "out/model.1.ckp")
    assert "model.1.ckp' is malformed" in job(status=1)


def test_a_checkpoint_with_an_impossible_position_is_refused(job):
    shutil.copytree(Path(__file__).parent / "fixtures" / "sgd_version_1", "out")
    state = read_dictionary("out/model.1.ckp")
    write_dictionary(state | {"reader": json.dumps(json.loads(state["reader"]) | {"epochs": -9})}, "out/model.1.ckp")
    assert "count of epochs must be at least 0" in job(status=1)


def test_a_warm_up_from_rate_zero_trains(job):
    for adjustment in "none", "adjustAfterEpoch":
        job("makeMode=false", sgd=f"learningRatesPerSample=0:1e-12:0.02; AutoAdjust=[autoAdjustLR={adjustment}]")
        assert_weights(by_hand([0, 1e-12, 0.02], [4] * 3, default_momentum))
    assert "nothing would be trained" in job("makeMode=false", sgd="learningRatesPerSample=0", status=1)


def test_the_rate_is_adjusted_after_the_listed_epochs(job):
    options = "maxEpochs=5; learningRatesPerSample=0.002*2; AutoAdjust=[autoAdjustLR=adjustAfterEpoch; {}]"
    log = job(sgd=options.format("reduceLearnRateIfImproveLessThan=0.9; learnRateDecreaseFactor=0.5"))
    assert numbers(RATES, log) == [0.002, 0.002, 0.002, 0.001, 0.0005]
    log = job("makeMode=false", sgd=options.format("increaseLearnRateIfImproveMoreThan=0; learnRateIncreaseFactor=2"))
    assert numbers(RATES, log) == [0.002, 0.002, 0.002, 0.004, 0.008]
    log = job("makeMode=false", sgd=options.format("reduceLearnRateIfImproveLessThan=0.9; continueReduce=true"))
    assert numbers(RATES, log) == [0.002, 0.002, 0.002, 0.001236]
    assert_weights(by_hand(numbers(RATES, log), [4] * 4, default_momentum))


@pytest.mark.parametrize(("interval", "factor"), [(1, 64), (2, 64), (1, 2.0**900)])
def test_worse_epochs_are_taken_back(job, interval, factor):
    adjust = (
        f"autoAdjustLR=adjustAfterEpoch; learnRateAdjustInterval={interval}; increaseLearnRateIfImproveMoreThan=0;"
        f"learnRateIncreaseFactor={factor}; learnRateDecreaseFactor={1 / factor}"
    )
    log = job(sgd=f"momentumPerMB=0.5; maxEpochs={3 * interval}; AutoAdjust=[{adjust}]")
    assert log.count("rolling back") == 1
    assert_weights(by_hand([0.02] * 3 * interval, [4] * 3 * interval, lambda _, n: 0.5 ** (n / 4)))


def test_a_listed_rate_is_not_repeated_after_it_was_taken_back(job):
    adjust = "autoAdjustLR=adjustAfterEpoch; learnRateAdjustInterval=2; learnRateDecreaseFactor=0.01"
    log = job(sgd=f"maxEpochs=4; learningRatesPerSample=0.02*2:2; momentumPerMB=0.5; AutoAdjust=[{adjust}]")
    assert numbers(RATES, log) == [0.02, 0.02, 2, 2, 0.02, 0.02]


def test_training_ends_below_the_smallest_rate_and_at_nan(job):
    assert "Training complete" in job(sgd="learningRatesPerSample=0.02:1e-10")
    assert_weights(by_hand([0.02], [4], default_momentum))
    assert "not a number" in job("makeMode=false", sgd="learningRatesPerSample=1e200", status=1)


def test_trials_leave_no_trace(job):
    adjust = "autoAdjustLR=searchBeforeEpoch; numMiniBatch4LRSearch=2; autoAdjustMinibatch=t; minibatchSizeTuningMax=8"
    log = job(sgd=f"learningRatesPerSample=default; momentumPerSample=0.5; AutoAdjust=[{adjust}]")
    rates = numbers("Best learningRatePerSample = ", log)
    sizes = [4, *map(int, numbers("New minibatchSize is ", log))]
    assert_weights(by_hand(rates, sizes, lambda _, n: 0.5**n))
    assert numbers(LOSSES, log)[-1] < numbers(LOSSES, log)[0]


def test_the_searches_find_the_best_rate_and_the_largest_harmless_size():
    adjust = AutoAdjust(parse(""))
    rate = search_rate(lambda rate: (rate - 0.003) ** 2, adjust, Progress(), 100, None, 1e-9)
    assert 0.003 * 0.618 < rate < 0.003 / 0.618
    assert search_size(lambda size: 1 + (size > 600), adjust, Progress(epoch=1), 256, 1) == 512
    assert search_size(lambda size: 1, adjust, Progress(epoch=2, minibatch_size=512), 256, 1) == 1024


def test_truncation_carries_the_state_and_stops_the_gradient(job):
    write_data("data.ctf", X, Y, ids=[0] * 10)
    recurrence = 'more="h = x + 0.5 * PastValue(3, h, defaultHiddenActivation=0)"'
    job(recurrence, "features=h", "reader=[truncationLength=4]", sgd="truncated=true")
    smoothed = np.array([sum(0.5 ** (t - s) * X[s] for s in range(t + 1)) for t in range(10)])
    assert_weights(by_hand([0.02] * 3, [4] * 3, lambda *_: 0.9, x=smoothed))


def test_truncated_training_resumes_where_an_epoch_ends_inside_a_sequence(job):
    write_data("data.ctf", X, Y, ids=[0] * 7 + [1] * 3)
    arguments = 'more="h = x + 0.5 * PastValue(3, h)"', "features=h", "reader=[truncationLength=2]"
    options = "truncated=true; epochSize=4; minibatchSize=2; keepCheckPointFiles=true"
    job(*arguments, sgd=options)
    expected = weights()
    for name in "model", "model.ckp", "model.2", "model.2.ckp":
        Path("out", name).unlink()
    job(*arguments, sgd=options)
    assert_weights(expected)


def test_the_dropout_rate_follows_its_schedule(job):
    job("features=Dropout(x)", sgd="dropoutRate=0:0.5; maxEpochs=2")
    assert_weights(by_hand([0.02], [4], default_momentum), "out/model.1")
    assert not np.allclose(weights()["W"], by_hand([0.02] * 2, [4] * 2, default_momentum)["W"])


def test_the_model_that_validates_best_is_kept(job):
    write_data("other.ctf", X, -Y)
    validation = "cvReader=[readerType=CNTKTextFormatReader; file=other.ctf; input=$streams$]"
    job(validation, sgd="saveBestModelPerCriterion=true")
    assert_weights(weights("out/model.1"), "out/model_mse")


def test_batch_norm_schedules_and_penalties(job):
    options = "maxEpochs=1; minibatchSize=10; momentumPerMB=0; batchNormalizationTimeConstant=7; L2RegWeight=0.5"
    scales = []
    for is_disabled in "false", "true":
        arguments = "makeMode=false", "features=BatchNormalizationLayer{}(x)"
        job(*arguments, sgd=f"{options}; disableRegInBatchNormalization={is_disabled}")
        [node] = Network.load("out/model").batch_norms
        scales.append(node._node.inputs[1].value)
        assert node._node.operation.normalization_time_constant == 7
    np.testing.assert_allclose(scales[1] - scales[0], 0.02 * 0.5 * 10)


def test_a_schedule_thaws_the_batch_norm_that_it_froze_before_a_resumption(job):
    options = "batchNormalizationTimeConstant=1#INF:7; batchNormalizationBlendTimeConstant=1#INF:0"
    job("features=BatchNormalizationLayer{}(x)", "modelPath=whole/model", sgd=options)
    job("features=BatchNormalizationLayer{}(x)", sgd=f"{options}; maxEpochs=1")
    job("features=BatchNormalizationLayer{}(x)", sgd=options)
    assert_weights(weights("whole/model"))


def test_python_learners_honour_disable_regularization():
    x = plait.input_variable(2)
    z = plait.layers.BatchNormalization(disable_regularization=True)(x) + (free := plait.parameter(2, init=1))
    plait.Trainer(z, z * 0, plait.sgd(z.parameters, 0.5, l2_regularization_weight=1)).train_minibatch(
        X[:, :2].astype("f")
    )
    assert free.value.tolist() == [0.5, 0.5]
    assert [p.value.tolist() for p in z.parameters if p.name == "scale"] == [[1, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("learningRatesPerMB=1", "learningRatesPerSample is set too"),
        ("learningRatesPerSample=default", "learningRatesPerSample or learningRatesPerMB is missing"),
        ("momentumPerMB=0.5:1", "train.SGD.momentumPerMB is '1', but it must be at least 0 and below 1"),
        ("gradUpdateType=adagard", "Did you mean 'AdaGrad'?"),
        ("gradientCheck=true", "gradientCheck is 'true', but Plait does not support"),
    ],
)
def test_refusals(job, options, message):
    assert message in job(sgd=options, status=1)
