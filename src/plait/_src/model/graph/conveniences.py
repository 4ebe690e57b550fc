"""The methods of `Function` for files and training, which higher layers implement."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.base.files import FilePath, Source
from plait._src.engine.runtime.devices import DeviceDescriptor, check_device
from plait._src.engine.runtime.packing import BatchLike
from plait._src.model.graph.records import Record
from plait._src.model.graph.structure import Structure
from plait._src.model.graph.upward import late

if TYPE_CHECKING:
    from plait._src.data.source import MinibatchSource
    from plait._src.data.user_sources import UserMinibatchSource
    from plait._src.model.graph.function import Function
    from plait._src.training.configs import CheckpointConfig, CrossValidationConfig, Frequency, TestConfig
    from plait._src.training.learner import Learner
    from plait._src.training.progress.writer import ProgressWriter
    from plait._src.training.schedules import Setting

_deserializers: dict[str, Callable[..., Any]] = {}


class ModelFormat(enum.Enum):
    """The format of a model file.

    Attributes:
        CNTKv2: Plait's own format, which is CNTK's version 2. Loading in this format also opens CNTK's version 1.
        ONNX: The exchange format, which needs the extra `plait[onnx]`.
    """

    CNTKv2 = 0
    ONNX = 1


class Conveniences(Structure):
    @entry_point
    def save(
        self,
        filename: FilePath,
        format: ModelFormat = ModelFormat.CNTKv2,
        use_external_files_to_store_parameters: bool = False,
        *,
        dynamic: bool = False,
    ) -> None:
        """Write the graph and its values to a file, which `load_model` reads. If this fails, an older file stays whole.

        Args:
            filename: Where to write.
            format: Plait's own format, or ONNX. The file's name does not choose it.
            use_external_files_to_store_parameters: Put ONNX's weights in a `.data` file beside the graph. It is refused
                for Plait's format.
            dynamic: Have an ONNX model take batches of any size, with a length for each sequence; otherwise it has the
                shapes that CNTK exported. Plait's format is always dynamic.

        Example:
            >>> model = P.layers.Dense(1, init=2)(P.input_variable(2))
            >>> model.save("double.model")
            >>> P.load_model("double.model").eval([[1, 2]]).tolist()
            [[6.0]]
        """
        late("formats.models").save_model(self, filename, format, use_external_files_to_store_parameters, dynamic)

    @entry_point
    def restore(self, filename: FilePath) -> None:
        """Overwrite the parameters and constants with those in `filename`, a saved model that computes the same.

        They are paired by their places in the two graphs, so names may differ. Another operation, setting or wiring is
        an error that names the difference, and nothing is changed.

        Example:
            >>> x = P.input_variable(1)
            >>> P.layers.Dense(1, init=2)(x).save("double.model")
            >>> fresh = P.layers.Dense(1)(x)
            >>> fresh.restore("double.model")
            >>> fresh.W.value.tolist()
            [[2.0]]
        """
        late("formats.models").restore_model(self, filename)

    @staticmethod
    @entry_point
    def load(
        model: Source, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2
    ) -> Function:
        """Read a saved model, which has inputs of its own in its `arguments`. Loading runs no code from the file.

        Args:
            model: The file's path, or its bytes.
            device: Accepted if the device exists, and has no other effect: each call chooses where the model runs.
            format: The file's format. The default also opens CNTK's files, of versions 1 and 2.

        Example:
            >>> (2 * P.input_variable(1, name="x")).save("double.model")
            >>> P.Function.load("double.model").eval({"x": [[3]]}).tolist()
            [[6.0]]
        """
        check_device(device)
        function: Function = late("formats.models").load_model(model, format)
        return function

    @staticmethod
    @entry_point
    def register_udf_deserialize_callback(op_name: str, callback: Callable[..., Any]) -> None:
        """Have `load` rebuild the user functions with this `op_name` by `callback(inputs, name, state)`.

        `state` is what the function's `serialize` returned. The callback holds for the whole process, and a second one
        for the same name is an error.
        """
        if op_name in _deserializers:
            raise ArgumentError(f"a callback for {op_name!r} is registered already")
        _deserializers[op_name] = callback

    @entry_point
    def train(
        self,
        minibatch_source: MinibatchSource | UserMinibatchSource | BatchLike,
        minibatch_size: Setting = 32,
        streams: Sequence[Any] | None = None,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        parameter_learners: Learner | Sequence[Learner] = [],  # noqa: B006
        callbacks: Sequence[ProgressWriter | CheckpointConfig | CrossValidationConfig | TestConfig] | None = [],
        progress_frequency: Frequency = None,
        max_epochs: float | None = None,
        epoch_size: int | None = None,
        max_samples: int | None = None,
    ) -> Record:
        """Train this criterion, whose outputs are a loss or a loss and a metric, on a reader or on arrays.

        Samples are counted in frames if the loss has a sequence axis.

        Args:
            minibatch_source: A reader such as a `MinibatchSource`, or data in memory: a tuple with an array, or a list
                of sequences, for each of `arguments`.
            minibatch_size: The samples in a minibatch, or a schedule of that.
            streams: A reader's stream for each argument in `signature`, in order.
            model_inputs_to_streams: Instead of `streams`, a dict from inputs to a reader's streams.
            parameter_learners: The learner, or a list of them, that updates the parameters.
            callbacks: Progress writers, and at most one each of `CheckpointConfig`, `CrossValidationConfig` and
                `TestConfig`.
            progress_frequency: The samples between summaries of the progress, or a pair of a number and a `DataUnit`.
                None is `epoch_size`.
            max_epochs: For how many epochs to train. None is one.
            epoch_size: The samples in an epoch. None is all the data in memory; a reader needs this or `max_samples`.
            max_samples: Instead of `max_epochs`, after how many samples to stop.

        Returns:
            A record with the lists `updates` and `epoch_summaries`, whose entries have the mean `loss` and `metric`,
                and the number of `samples`. With a `TestConfig` it also has a `test_summary`.

        Example:
            >>> x, y = P.input_variable(1, name="x"), P.input_variable(1, name="y")
            >>> loss = P.squared_error(P.layers.Dense(1, init=0, bias=False)(x), y)
            >>> data = np.ones((4, 1)), np.full((4, 1), 2.0)
            >>> progress = loss.train(data, 4, parameter_learners=[P.sgd(loss.parameters, 0.25)], max_epochs=3)
            >>> [epoch.loss for epoch in progress.epoch_summaries]
            [4.0, 1.0, 0.25]
        """
        progress: Record = late("training.convenience").train(
            self, minibatch_source, minibatch_size, streams, model_inputs_to_streams, parameter_learners, callbacks,
            progress_frequency, max_epochs, epoch_size, max_samples,
        )  # fmt: skip
        return progress

    @entry_point
    def test(
        self,
        minibatch_source: MinibatchSource | UserMinibatchSource | BatchLike,
        minibatch_size: Setting = 32,
        streams: Sequence[Any] | None = None,
        model_inputs_to_streams: Mapping[Any, Any] | None = None,
        callbacks: Sequence[ProgressWriter] | None = None,
    ) -> Record:
        """Average this criterion's metric, which is its second output or its only one, over a reader or arrays.

        Args:
            minibatch_source: A reader such as a `MinibatchSource`, or data in memory: a tuple with an array, or a list
                of sequences, for each of `arguments`. A reader must come to an end.
            minibatch_size: The samples to evaluate at a time, or a schedule of that.
            streams: A reader's stream for each argument in `signature`, in order.
            model_inputs_to_streams: Instead of `streams`, a dict from inputs to a reader's streams.
            callbacks: Progress writers, which are told the result.

        Returns:
            A record of the mean `metric`, and the number of `samples`.

        Example:
            >>> x, y = P.input_variable(1, name="x"), P.input_variable(1, name="y")
            >>> result = P.squared_error(x, y).test((np.array([[1.0], [3.0]]), np.zeros((2, 1))))
            >>> result.metric, result.samples
            (5.0, 2)
        """
        result: Record = late("training.convenience").test(
            self, minibatch_source, minibatch_size, streams, model_inputs_to_streams, callbacks
        )
        return result


def registered_deserializer(op_name: str) -> Callable[..., Any] | None:
    """The callback that rebuilds the user functions with this `op_name` from a file."""
    return _deserializers.get(op_name)
