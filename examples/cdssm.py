"""Learn to match words to their definitions in WordNet, with a convolutional deep structured semantic model.

    python cdssm.py [--wordnet FOLDER] [--epochs N]

A text is a sparse image with a column for each word and a channel for each letter trigram. One network maps words and
definitions to vectors, and learns to put a word nearer its own definition than five others.
"""

import argparse
import re
import sys
import time
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import scipy.sparse
from tqdm import tqdm

import plait as P

TRIGRAMS, WORDS, FILTERS, MEANING, NEGATIVES = 49_292, 10, 300, 128, 5
SHARPNESS = 10
BATCH, RATE = 1024, 2e-5
PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
FILLERS = {"a", "an", "the", "of", "or", "and", "to", "in", "that", "with", "for", "by", "as", "is", "on"}


def read_pairs(folder):
    """The words of each set of synonyms, and their definition without its examples."""
    pairs = []
    for part in PARTS_OF_SPEECH:
        for line in (folder / f"data.{part}").read_text(encoding="utf-8").splitlines():
            if line[:1].isdigit():  # The licence at the top is indented.
                entry, _, gloss = line.partition(" | ")
                fields = entry.split()
                synonyms = fields[4 : 4 + 2 * int(fields[3], 16) : 2]
                pairs.append((" ".join(word.partition("(")[0] for word in synonyms), gloss.partition('"')[0]))
    return pairs


@cache
def trigram_codes(word):
    marked = f"#{word}#"
    return [zlib.crc32(marked[n : n + 3].encode()) for n in range(len(word))]


def encode(texts, trigrams):
    """A sparse row for each text: its image (trigrams, 1, WORDS), flattened."""
    columns, ends = [], [0]
    for text in texts:
        words = [word for word in re.findall("[a-z0-9]+", text.lower()) if word not in FILLERS]
        for place, word in enumerate(words[:WORDS]):
            columns += [code % trigrams * WORDS + place for code in trigram_codes(word)]
        ends.append(len(columns))
    return scipy.sparse.csr_matrix((np.ones(len(columns), np.float32), columns, ends), (len(texts), trigrams * WORDS))


class Matcher:
    def __init__(self, trigrams=TRIGRAMS, filters=FILTERS, rate=RATE):
        self.words, self.definitions = (P.input_variable((trigrams, 1, WORDS), is_sparse=True) for _ in range(2))
        meaning = P.layers.Sequential(
            [
                P.layers.Convolution2D((1, 3), filters, activation=P.tanh, pad=True),
                P.layers.MaxPooling((1, WORDS)),
                P.layers.Dense(MEANING),
            ]
        )
        # The first score is for the right definition, and the others for those of the following rows.
        scores = P.cosine_distance_with_negative_samples(meaning(self.words), meaning(self.definitions), 1, NEGATIVES)
        first = np.eye(1, 1 + NEGATIVES, dtype=np.float32)
        loss = P.cross_entropy_with_softmax(SHARPNESS * scores, first)
        mistakes = P.classification_error(scores, first)
        self.trainer = P.Trainer(scores, (loss, mistakes), P.adam(scores.parameters, rate))

    def train(self, words, definitions):
        self.trainer.train_minibatch({self.words: words, self.definitions: definitions})

    def accuracy(self, words, definitions):
        return 1 - self.trainer.test_minibatch({self.words: words, self.definitions: definitions})


def learn(pairs, epochs, trigrams=TRIGRAMS, filters=FILTERS, batch=BATCH, rate=RATE):
    """Train on nineteen pairs in twenty, and return the accuracy on the others."""
    words, definitions = (encode(texts, trigrams) for texts in zip(*pairs, strict=True))
    random = np.random.default_rng(0)
    unseen, seen = np.split(random.permutation(len(pairs)), [len(pairs) // 20])
    matcher = Matcher(trigrams, filters, rate)
    for epoch in range(1, epochs + 1):
        start, batches = time.perf_counter(), np.array_split(random.permutation(seen), -(-len(seen) // batch))
        for rows in tqdm(batches, leave=False, disable=None):
            matcher.train(words[rows], definitions[rows])
        accuracy = matcher.accuracy(words[unseen], definitions[unseen])
        print(f"epoch {epoch}: {accuracy:.1%} of {len(unseen)} unseen pairs, {time.perf_counter() - start:.0f} s")
    return accuracy


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"), help="the folder with data.noun")
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be at least 1")
    try:
        pairs = read_pairs(arguments.wordnet)
    except OSError as error:
        sys.exit(
            f"WordNet is missing: cannot read {error.filename}.\n"
            "Install it (on Debian: apt-get install wordnet-base), or name its folder with --wordnet."
        )
    print(f"{len(pairs)} pairs. A guess among {1 + NEGATIVES} definitions scores {1 / (1 + NEGATIVES):.1%}.")
    learn(pairs, arguments.epochs)


if __name__ == "__main__":
    main()
