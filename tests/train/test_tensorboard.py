import numpy as np
import pytest

import plait as P


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tensorboard_itself_reads_the_logs(tmp_path):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    x, weight = P.input_variable((1, 2, 3), name="image"), P.parameter(init=1.0)
    model = P.reduce_sum(x) * weight
    writer = P.logging.TensorBoardProgressWriter(1, tmp_path, model=model)
    trainer, image = P.Trainer(model, P.square(model), P.sgd([weight], 0.25), writer), np.zeros((1, 1, 2, 3))
    image[0, 0, 0, 0] = 1
    for _ in range(3):
        trainer.train_minibatch({x: image})
    writer.write_image("seen", {x: image}, 3)
    writer.close()
    logs = reading.EventAccumulator(str(tmp_path)).Reload()
    assert [(point.step, point.value) for point in logs.Scalars("minibatch/avg_loss")] == [
        (1, 1),
        (2, 1 / 4),
        (3, 1 / 16),
    ]
    assert [(picture.height, picture.width) for picture in logs.Images("seen/image/0")] == [(2, 3)]
    assert {"Input", "Parameter", "ElementTimes"} <= {node.op for node in logs.Graph().node}
