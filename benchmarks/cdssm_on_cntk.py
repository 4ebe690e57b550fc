"""The real CNTK's side of cdssm.py, for Python 3.6: prints the seconds that each training step takes."""

import sys
import time

import numpy as np
import scipy.sparse

import cntk as C

WORDS, FILTERS, MEANING, NEGATIVES = 10, 300, 128, 5


def main():
    texts, batch = [scipy.sparse.load_npz(path) for path in sys.argv[1:3]], int(sys.argv[3])
    image = (texts[0].shape[1] // WORDS, 1, WORDS)
    inputs = [C.input_variable(image) for _ in texts]
    meaning = C.layers.Sequential(
        [
            C.layers.Convolution2D((1, 3), FILTERS, activation=C.tanh, pad=True),
            C.layers.MaxPooling((1, WORDS), strides=WORDS),
            C.layers.Dense(MEANING),
        ]
    )
    scores = C.cosine_distance_with_negative_samples(meaning(inputs[0]), meaning(inputs[1]), 1, NEGATIVES)
    labels = C.input_variable(scores.shape)
    criteria = C.cross_entropy_with_softmax(10 * scores, labels), C.classification_error(scores, labels)
    trainer = C.Trainer(scores, criteria, C.sgd(scores.parameters, 0.2))
    for first in range(0, texts[0].shape[0], batch):
        data = {labels: np.tile(np.eye(1, 1 + NEGATIVES, dtype=np.float32), (batch, 1, 1))}
        for x, rows in zip(inputs, texts):
            data[x] = C.Value(rows[first : first + batch].toarray().reshape(batch, *image))
        start = time.perf_counter()
        trainer.train_minibatch(data)
        print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
