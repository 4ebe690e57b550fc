"""One task in every format: which of three features is the largest."""

import base64
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from readers import writers
from readers.writers import save

import plait as C
from plait import io

CLASSES = np.random.default_rng(0).integers(3, size=(20, 4))
FRAMES = np.eye(3)[CLASSES] + np.random.default_rng(1).uniform(0, 0.5, (20, 4, 3))


def text():
    lines = [f"{n} |x {' '.join(map(str, FRAMES[n, t]))} |y {CLASSES[n, t]}:1\n" for n, t in np.ndindex(20, 4)]
    return io.CTFDeserializer(
        save("data", "".join(lines)), {"x": io.StreamDef("x", 3), "y": io.StreamDef("y", 3, True)}
    )


def binary():
    sequences = [(x.tolist(), [{n: 1} for n in y]) for x, y in zip(FRAMES, CLASSES, strict=True)]
    fields = [("x", 3, False, "f"), ("y", 3, True, "f")]
    return io.CBFDeserializer(save("data", writers.cbf(fields, [sequences[:9], sequences[9:]])))


def features():
    save("frames", writers.htk(FRAMES.reshape(-1, 3)))
    script = save("script", "".join(f"u{n}=frames[{4 * n},{4 * n + 3}]\n" for n in range(20)))
    return io.HTKFeatureDeserializer({"x": io.StreamDef(shape=3, scp=script)})


def speech():
    bodies = ["".join(f"{t}00000 {t + 1}00000 s{label}\n" for t, label in enumerate(y)) for y in CLASSES]
    save("labels", "#!MLF!#\n" + "".join(f'"u{n}.lab"\n{body}.\n' for n, body in enumerate(bodies)))
    return [features(), io.HTKMLFDeserializer(save("states", "s0\ns1\ns2"), {"y": io.StreamDef(shape=3, mlf="labels")})]


def binary_speech():
    save("labels", writers.binary_mlf({f"u{n}": [(label, 1) for label in y] for n, y in enumerate(CLASSES)}, 2))
    return [features(), io.HTKMLFBinaryDeserializer({"y": io.StreamDef(shape=3, mlf="labels")})]


def pictures(deserializer=io.ImageDeserializer, line=lambda name, label: f"{name}\t{label}\n"):
    for n, frame in enumerate(FRAMES[:, 0]):
        Image.new("RGB", (2, 2), tuple(round(2 * x) for x in frame[::-1])).save(f"{n}.png")
    streams = {"x": io.StreamDef("image", transforms=[io.transforms.scale(1, 1, 3)]), "y": io.StreamDef("label", 3)}
    return deserializer(save("map", "".join(line(f"{n}.png", y) for n, y in enumerate(CLASSES[:, 0]))), streams)


def encoded_pictures():
    def line(name, label):
        return f"{label}\t{base64.b64encode(Path(name).read_bytes()).decode()}\n"

    return pictures(io.Base64ImageDeserializer, line)


def own_format():
    class Arrays(io.UserDeserializer):
        def stream_infos(self):
            return [io.StreamInformation(name, n, "dense", np.float32, (3,)) for n, name in enumerate("xy")]

        def num_chunks(self):
            return len(FRAMES)

        def get_chunk(self, chunk_id):
            return {"x": FRAMES[chunk_id], "y": np.eye(3)[CLASSES[chunk_id]]}

    return Arrays()


@pytest.mark.parametrize("make", [text, binary, speech, binary_speech, pictures, encoded_pictures, own_format])
@pytest.mark.parametrize("by_frame", [False, True])
def test_a_model_trains(make, by_frame):
    source = io.MinibatchSource(make(), max_samples=400, frame_mode=by_frame)
    declare = C.input_variable if by_frame else C.sequence.input_variable
    x, y = declare(3), declare(3, is_sparse=True)
    model = C.layers.Dense(3, init=0)(x)
    trainer = C.Trainer(model, C.cross_entropy_with_softmax(model, y), C.sgd(model.parameters, 1.0))
    while minibatch := source.next_minibatch(16, {x: source.streams.x, y: source.streams.y}):
        trainer.train_minibatch(minibatch)
    assert trainer.total_number_of_samples_seen == 400
    assert (np.reshape(model.eval({x: FRAMES.reshape(-1, 3)}), (20, 4, 3)).argmax(-1) == CLASSES).all()
