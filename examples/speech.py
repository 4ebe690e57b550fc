"""Train a small CTC speech recogniser, and transcribe a recording chunk by chunk, as if it were live.

    python speech.py train FOLDER [LIST ...]    train, save speech.model, and report the error on unseen recordings
    python speech.py transcribe FILE.wav        print the words as they are recognised

A list has a line `name text` or `name: text` for each recording, which is FOLDER/name.wav or .flac, or lies beside
the list. Without any, the files *.trans.txt in FOLDER are read, as LibriSpeech has them. With Debian's packages
asterisk-core-sounds-en and asterisk-core-sounds-en-wav, which hold Allison Smith's telephone prompts:

    python speech.py train /usr/share/asterisk/sounds/en_US_f_Allison \\
        /usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz
"""

import argparse
import gzip
import math
import re
import sys
import time
import zlib
from pathlib import Path

import kaldi_native_fbank
import numpy as np
import soundfile

import plait as P
from plait.decoding import CTCDecoder, ctc_beam_search, ctc_greedy_search, error_rate
from plait.layers import LSTM, Dense, Dropout, LayerNormalization, Recurrence, SequentialConvolution

LETTERS = "_ 'abcdefghijklmnopqrstuvwxyz"  # The first is CTC's blank.
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
BANDS, WIDTH, BATCH, PEAK_RATE, BEAM = 40, 160, 8, 3e-3, 8
LONGEST_SECONDS, CHUNK_SECONDS = 35, 0.2


def spoken_form(text):
    """Only LETTERS, without remarks in brackets. None if it does not say what was spoken, as with "1234" or "#"."""
    text = re.sub(r"\[.*?]|\(.*?\)|<.*?>", " ", text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    text = re.sub(r"\b[0-9]\b", lambda digit: DIGITS[int(digit[0])], text)
    text = " ".join(re.sub(r'[-.,:;!?"]', " ", text).split())
    return text if re.fullmatch("[a-z' ]+", text) else None


def read_lists(folder, lists):
    """The file and the text of each recording that can be used."""
    recordings, left_out = [], 0
    for path in lists:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            entries = [line.split() for line in file if line.strip() and not line.lstrip().startswith(";")]
        for name, *words in entries:
            name, text = name.removesuffix(":"), spoken_form(" ".join(words))
            places = [home / (name + ending) for home in (folder, path.parent) for ending in (".wav", ".flac", "")]
            audio = next((place for place in places if place.is_file()), None)
            if audio and text and soundfile.info(audio).duration <= LONGEST_SECONDS:
                recordings.append((audio, text))
            else:
                left_out += 1
    print(f"{len(recordings)} recordings; left out {left_out} that are missing, too long or not spelled out")
    return recordings


class Features:
    """Log-mel filter banks, 100 frames a second, of audio that arrives in chunks."""

    def __init__(self, rate):
        options = kaldi_native_fbank.FbankOptions()
        options.frame_opts.samp_freq, options.frame_opts.dither, options.mel_opts.num_bins = rate, 0, BANDS
        self.bank, self.rate, self.done = kaldi_native_fbank.OnlineFbank(options), rate, 0

    def feed(self, samples):
        """Takes samples from -1 to 1, with a column for each channel."""
        self.bank.accept_waveform(self.rate, 32768 * samples.mean(1))
        frames = np.array([self.bank.get_frame(n) for n in range(self.done, self.bank.num_frames_ready)], np.float32)
        self.bank.pop(len(frames))
        self.done += len(frames)
        return frames.reshape(-1, BANDS).clip(min=0)  # Digital silence would lie far below any room's.


def open_audio(path, rate):
    audio = soundfile.SoundFile(path)
    if audio.samplerate != rate:
        sys.exit(f"{path} has {audio.samplerate} samples a second, and the model takes {rate}")
    return audio


def features_of(path, rate):
    with open_audio(path, rate) as audio:
        return Features(rate).feed(audio.read(always_2d=True))


def build_model(mean, deviation):
    """It looks only a few frames ahead, so it can be streamed."""
    x = (P.sequence.input_variable(BANDS) - mean) / deviation
    x = SequentialConvolution(5, WIDTH, P.relu, strides=3)(x)
    for _ in range(3):
        x = x + Dropout(0.15)(SequentialConvolution(5, WIDTH, P.relu, pad=True)(LayerNormalization()(x)))
    x = x + Dropout(0.15)(Recurrence(LSTM(WIDTH))(LayerNormalization()(x)))
    return Dense(len(LETTERS))(LayerNormalization()(x))


def varied(frames, mean, rng):
    """Faster or slower, louder or softer, and with some bands and moments hidden: few recordings go further so."""
    steps = np.arange(0, len(frames), rng.uniform(0.85, 1.15)).astype(int)
    frames = frames[steps] + np.float32(rng.normal(0, 0.5))
    for band in rng.integers(BANDS, size=2):
        hidden = slice(band, band + rng.integers(7))
        frames[:, hidden] = mean[hidden]
    for step in rng.integers(len(frames) + 1, size=len(frames) // 50):
        frames[step : step + rng.integers(8)] = mean
    return frames


def train(features, texts, epochs):
    everything, rng = np.concatenate(features), np.random.default_rng(0)
    mean = everything.mean(0)
    scores = build_model(mean, everything.std(0) + 1e-3)
    letters = P.sequence.input_variable((), np.int64, sequence_axis=P.Axis("letters"))
    loss = P.ctc_loss(scores, letters, if_too_short="zero")  # Speeding up a recording may leave it too few frames.
    errors = P.edit_distance_error(scores, letters, squashInputs=True, tokensToIgnore=[0])
    learner = P.adam(loss.parameters, 0, variance_momentum=0.98)
    trainer, steps = P.Trainer(scores, (loss, errors), [learner]), math.ceil(len(texts) / BATCH)
    ids = [[LETTERS.index(letter) for letter in text] for text in texts]
    print(f"Training {sum(p.value.size for p in loss.parameters):,} parameters on {len(everything) / 6000:.1f} minutes")
    for epoch in range(epochs):
        started, figures = time.perf_counter(), []
        for step, batch in enumerate(np.array_split(rng.permutation(len(texts)), steps)):
            progress = (epoch * steps + step + 0.5) / (epochs * steps)
            learner.reset_learning_rate(PEAK_RATE * min(progress / 0.1, (1 - progress) / 0.9))
            frames = [varied(features[n], mean, rng) for n in batch]
            trainer.train_minibatch({scores.arguments[0]: frames, letters: [ids[n] for n in batch]})
            figures.append((trainer.previous_minibatch_loss_average, trainer.previous_minibatch_evaluation_average))
        mean_loss, wrong = np.mean(figures, 0)
        seconds = time.perf_counter() - started
        print(f"epoch {epoch + 1} of {epochs}: loss {mean_loss:.2f}, CER {wrong:.1%}, {seconds:.0f} s", flush=True)
    return scores


def spelled(tokens):
    return "".join(LETTERS[token] for token in tokens)


def report(model, features, texts):
    scores = [model.eval([frames])[0] for frames in features]
    best = [hypotheses[0].tokens for hypotheses in ctc_beam_search(scores, beam_width=BEAM)]
    for search, results in ("greedy", ctc_greedy_search(scores)), ("beam", best):
        said = [spelled(tokens).strip() for tokens in results]
        letters, words = error_rate(map(list, said), map(list, texts)), error_rate(said, texts)
        print(f"{len(texts)} unseen recordings, {search} search: CER {letters:.1%}, WER {words:.1%}")


def train_and_report(folder, lists, epochs, path):
    recordings = read_lists(folder, lists or sorted(folder.rglob("*.trans.txt")))
    # Choosing by the text keeps a sentence that was recorded twice on one side.
    held_out = [(audio, text) for audio, text in recordings if zlib.crc32(text.encode()) % 10 == 0]
    training = [(audio, text) for audio, text in recordings if zlib.crc32(text.encode()) % 10 != 0]
    if not training:
        sys.exit(f"found nothing to train on in {folder}: are the lists of transcripts given?")
    rate = soundfile.info(training[0][0]).samplerate
    training, held_out = (
        ([features_of(audio, rate) for audio, _ in part], [text for _, text in part]) for part in (training, held_out)
    )
    model = train(*training, epochs)
    model.custom_attributes["sample_rate"] = rate
    model.save(path)
    print(f"Saved {path}")
    if held_out[0]:
        report(model, *held_out)


def transcribe(model, path):
    """The features, the network and the search each carry their state from one chunk to the next."""
    rate = model.custom_attributes["sample_rate"]
    features, stream, decoder = Features(rate), P.Stream(model), CTCDecoder(beam_width=BEAM)
    with open_audio(path, rate) as audio:
        for samples in audio.blocks(round(CHUNK_SECONDS * rate), always_2d=True):
            print(spelled(decoder.feed(stream.feed(features.feed(samples)))), end="", flush=True)
    print(spelled(decoder.feed(stream.finish()) + decoder.finish()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    training, transcribing = commands.add_parser("train"), commands.add_parser("transcribe")
    training.add_argument("folder", type=Path, help="the folder of recordings")
    training.add_argument("lists", type=Path, nargs="*", help="lists of transcripts, plain or gzipped")
    training.add_argument("--epochs", type=int, default=150, help="passes over the recordings (default 150)")
    transcribing.add_argument("recordings", type=Path, nargs="+", help="WAV or FLAC files")
    for command in training, transcribing:
        command.add_argument("--model", type=Path, default=Path("speech.model"), help="default: speech.model")
    arguments = parser.parse_args()
    if arguments.command == "train" and arguments.epochs < 1:
        parser.error("--epochs must be at least 1")
    if not arguments.model.parent.is_dir():
        parser.error(f"there is no folder {arguments.model.parent} for the model")
    try:
        if arguments.command == "train":
            train_and_report(arguments.folder, arguments.lists, arguments.epochs, arguments.model)
        else:
            model = P.load_model(arguments.model)
            for path in arguments.recordings:
                transcribe(model, path)
    except (OSError, soundfile.SoundFileError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
