"""Progress as TensorBoard's event files."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from plait._src.base.errors import DataError, GraphError, UnsupportedError, entry_point
from plait._src.base.files import FilePath
from plait._src.base.messages import how_to_install
from plait._src.engine.runtime.packing import BatchLike
from plait._src.engine.runtime.values import batch_for
from plait._src.model.graph.facts import kind_of, node_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.node import leaves_under, nodes_under
from plait._src.model.graph.variable import Variable
from plait._src.training.progress.writer import Counts, ProgressWriter, Sums, average, recent_average


class TensorBoardProgressWriter(ProgressWriter):
    """Records the loss and the metric as curves for TensorBoard. Give it to a `Trainer`.

    It needs the extra `tensorboard`.

    Args:
        freq: The minibatches between points. 0 gives ever wider gaps, and None only the summaries.
        log_dir: The folder for the file of events, which is made if need be.
        rank: This worker's number. One above 0 writes nothing.
        model: A model whose graph is recorded too.

    Example:
        >>> import os
        >>> writer = P.logging.TensorBoardProgressWriter(10, "runs")
        >>> writer.write_value("accuracy", 0.9, step=1)
        >>> writer.close()
        >>> os.listdir("runs")
        ['events.out.tfevents...']
    """

    @entry_point
    def __init__(
        self,
        freq: int | None = None,
        log_dir: FilePath = ".",
        rank: int | None = None,
        model: Function | None = None,
    ) -> None:
        super().__init__(freq)
        try:
            # Unlike the package's other writers, this one starts no thread, so `flush` really empties it.
            from tensorboardX.event_file_writer import EventsWriter
        except ImportError:
            raise UnsupportedError(
                "TensorBoardProgressWriter needs tensorboardX", hint=how_to_install("tensorboard")
            ) from None
        self.closed, self._events = False, None
        if not rank:
            os.makedirs(log_dir, exist_ok=True)
            self._events = EventsWriter(os.path.join(os.path.abspath(log_dir), "events"), f".{os.urandom(4).hex()}")
            self._close_file = weakref.finalize(self, self._events.close)
        if model is not None:
            self._record(0, graph_def=_graph_definition(model).SerializeToString())

    def _record(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._require_open()
        if self._events is not None:
            self._events.write_event(Event(wall_time=time.time(), step=int(step), **content))

    def _require_open(self) -> None:
        if self.closed:
            raise GraphError("this TensorBoardProgressWriter has been closed")

    @entry_point
    def write_value(self, name: str, value: float, step: int) -> None:
        """Record a point on the curve `name`, with the height `value` at the position `step`."""
        self._record(step, summary={"value": [{"tag": str(name), "simple_value": float(value)}]})

    @entry_point
    def write_image(self, name: str, data: Mapping[Variable, BatchLike], step: int) -> None:
        """Record images, with the values of each stretched from black to white.

        Args:
            name: Image number n of a batch is shown as "name/image/n".
            data: A batch for each variable, as for `eval`. An image is (channels, height, width), with 1, 3 or 4
                channels.
            step: The position in training at which they are shown.
        """
        from tensorboardX.summary import make_image

        for variable, batch in data.items():
            images = batch_for(variable, batch).rows
            if images.ndim != 4 or images.shape[1] not in (1, 3, 4):
                raise DataError(f"an image has shape (1, 3 or 4 channels, height, width), not {images.shape[1:]}")
            for number, image in enumerate(images):
                pixels = np.round((image - image.min()) * (255 / (np.ptp(image) or 1))).astype(np.uint8)
                colours = np.repeat(pixels, 3, 0) if len(pixels) == 1 else pixels
                picture = make_image(colours.transpose(1, 2, 0))
                self._record(step, summary={"value": [{"tag": f"{name}/image/{number}", "image": picture}]})

    @entry_point
    def flush(self) -> None:
        """Write what has been recorded to the file."""
        self._require_open()
        if self._events is not None:
            self._events.flush()

    @entry_point
    def close(self) -> None:
        """Finish the file. Nothing can be recorded afterwards."""
        self._require_open()
        self.closed = True
        if self._events is not None:
            self._close_file()

    def on_write_training_update(
        self, samples: Counts, updates: Counts, aggregate_loss: Sums, aggregate_metric: Sums
    ) -> None:
        """Record the averages since the previous update, as "minibatch/avg_loss" and "minibatch/avg_metric".

        `samples`, `updates` (minibatches), `aggregate_loss` and `aggregate_metric` are totals since the last summary,
        each as a pair: at the previous update, and now.
        """
        for name, sums in ("loss", aggregate_loss), ("metric", aggregate_metric):
            self.write_value(f"minibatch/avg_{name}", recent_average(sums, samples), self.total_training_updates())
        self.flush()

    def on_write_training_summary(
        self,
        samples: int,
        updates: int,
        summaries: int,
        aggregate_loss: float,
        aggregate_metric: float,
        elapsed_milliseconds: int,
    ) -> None:
        """Record an epoch's averages, as "summary/avg_loss" and "summary/avg_metric".

        `samples`, `updates` (minibatches), `aggregate_loss`, `aggregate_metric` and `elapsed_milliseconds` are totals
        since the last summary. `summaries` is the number of this one, from 1.
        """
        for name, total in ("loss", aggregate_loss), ("metric", aggregate_metric):
            self.write_value(f"summary/avg_{name}", average(total, samples), summaries)
        self.flush()

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, aggregate_metric: float, elapsed_milliseconds: int
    ) -> None:
        """Record a test's average, against the training minibatches if there have been any.

        `samples`, `updates` (minibatches), `aggregate_metric` and `elapsed_milliseconds` are totals since the last
        summary of testing. `summaries` is the number of this one, from 1.
        """
        trained = self.total_training_updates()
        group, step = ("minibatch", trained) if trained else ("summary", summaries)
        self.write_value(f"{group}/test_avg_metric", average(aggregate_metric, samples), step)
        self.flush()


def _graph_definition(model: Function) -> Any:
    from tensorboardX.proto.graph_pb2 import GraphDef

    def label(variable: Variable) -> str:
        maker: Any = node_of(variable) or variable
        return f"{maker.name}_{maker.uid}" if maker.name else maker.uid

    graph = GraphDef()
    for leaf in leaves_under(node_of(model)):
        graph.node.add(name=label(leaf), op=kind_of(leaf).value)
    for node in nodes_under(node_of(model)):
        if node_of(node.outputs[0]) is node:
            graph.node.add(name=label(node.outputs[0]), op=node.operation.op_name, input=map(label, node.inputs))
    return graph
