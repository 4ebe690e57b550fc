import io
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.graph_pb2 import GraphDef
from train.record import PRINTERS, Regression, print_progress

import plait as P


def without_times(text):
    return re.sub(r"[\d.]+s \( *[\d.]+ samples/s\)", "TIME", text)


def test_prints_what_cntk_prints(capsys):
    for options in PRINTERS:
        print_progress(**options)
    recorded = (Path(__file__).parent / "data" / "progress.txt").read_text()
    # Fed by hand, CNTK misnumbers the first minibatches.
    assert without_times(capsys.readouterr().out) == without_times(recorded).replace("[   2-   1]", "[   1-   1]")


def test_a_printer_fed_by_hand_writes_to_its_file(tmp_path):
    printer = P.logging.ProgressPrinter(2, log_to_file=tmp_path / "log", rank=1)
    for loss, size, metric in (1, 2, 0.5), (4, 1, 0.2), (9, 0, 9), (3, 1, 0):
        printer.update(loss, size, metric)
    assert (printer.avg_loss_since_start(), printer.avg_metric_since_start()) == (2.25, 0.3)
    assert (printer.avg_loss_since_last(), printer.avg_metric_since_last()) == (3, 0)
    assert [printer.reset_last(), printer.reset_last()] == [(3, 0, 1), (0, 0, 0)]
    assert [printer.reset_start(), printer.reset_start()] == [(2.25, 0.3, 4), (0, 0, 0)]
    printer.on_write_distributed_sync_update((1, 5), (1, 3), (0, 0))
    printer.end_progress_print("done")
    assert (tmp_path / "logrank1").read_text().splitlines()[3:] == [
        "CNTKCommandTrainBegin: train",
        " Minibatch[   1-   2]: loss = 2.000000 * 3, metric = 40.00% * 3;",
        "Distributed training: #Syncs elapsed = 2, #Samples elapsed = 4",
        "CNTKCommandTrainEnd: train",
        "done",
    ]


def test_a_log_is_added_to_and_stays_in_its_folder(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    for line in "first", "second":
        monkeypatch.chdir(tmp_path)
        printer = P.logging.ProgressPrinter(log_to_file="log")
        monkeypatch.chdir("elsewhere")
        printer.log(line)
    assert (tmp_path / "log").read_text().splitlines()[4::5] == ["first", "second"]


def test_the_summary_callback_gets_totals():
    calls = []
    callback = P.logging.TrainingSummaryProgressCallback(100, lambda *arguments: calls.append(arguments))
    run = Regression("sgd", callback)
    for step in range(2):
        run.train([step])
        run.trainer.summarize_training_progress()
    loss, metric = run.trainer.previous_minibatch_loss_average, run.trainer.previous_minibatch_evaluation_average
    assert calls[1] == pytest.approx((1, 3 * loss, 3 * metric, 3))
    evaluator = P.Evaluator(run.metric, callback)
    evaluator.test_minibatch(run.minibatch(0))
    assert (callback.total_training_updates(), callback.total_test_updates()) == (2, 1)
    assert evaluator.evaluation_function is run.metric


def events_in(folder):
    (file,) = folder.iterdir()
    data, events = file.read_bytes(), []
    while data:
        (size,) = struct.unpack_from("<Q", data)
        events.append(Event.FromString(data[12 : 12 + size]))
        data = data[size + 16 :]
    return events


def test_tensorboard_gets_curves_images_and_the_graph(tmp_path):
    image = P.input_variable((1, 1, 3), name="image")
    writer = P.logging.TensorBoardProgressWriter(2, tmp_path, model=P.tanh(image))
    run = Regression("sgd", writer)
    losses = [(run.train([step]), run.trainer.previous_minibatch_loss_average)[1] for step in range(2)]
    run.trainer.summarize_training_progress()
    error = run.trainer.test_minibatch(run.minibatch(0))
    run.trainer.summarize_test_progress()
    writer.write_value("rate", 0.5, 7)
    writer.write_image("seen", {image: np.array([[[[-1, 0, 4]]]])}, 8)
    writer.flush()
    events = events_in(tmp_path)
    values = {(value.tag, event.step): value for event in events for value in event.summary.value}
    for key in ("minibatch/avg_loss", 2), ("summary/avg_loss", 1):
        assert values[key].simple_value == pytest.approx(np.average(losses, weights=[2, 3]))
    assert (values["minibatch/test_avg_metric", 2].simple_value, values["rate", 7].simple_value) == (error, 0.5)
    picture = Image.open(io.BytesIO(values["seen/image/0", 8].image.encoded_image_string))
    assert np.asarray(picture)[0, :, 0].tolist() == [0, 51, 255]
    leaf, tanh = GraphDef.FromString(events[1].graph_def).node
    assert (leaf.op, tanh.op, list(tanh.input)) == ("Input", "Tanh", [leaf.name])
    writer.close()
    with pytest.raises(RuntimeError, match="closed"):
        writer.write_value("rate", 0.5, 9)


def test_only_the_first_worker_writes_for_tensorboard(tmp_path):
    P.logging.TensorBoardProgressWriter(log_dir=tmp_path, rank=1).write_value("rate", 0.5, 1)
    assert not list(tmp_path.iterdir())
