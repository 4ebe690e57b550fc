"""A setting of the wrong kind is refused by name. It is neither ignored, nor left to fail deep inside."""

import numpy as np
import pytest

import plait as P
from plait import decoding

FRAMES, IMAGE = P.sequence.input_variable(2), P.input_variable((1, 2, 2))
STATISTICS = [1], [0], [0], [1]
SEARCH = {"start_token": 0, "end_token": 1, "max_length": 2}

MISTAKES = {
    "padding_value": lambda: P.sequence.unpack(FRAMES, None),
    "sequence_axis must.*'words'": lambda: P.sequence.input_variable(2, sequence_axis="words"),
    "sequence_axis must.*not 0": lambda: P.sequence.input_variable(2, sequence_axis=0),
    "sequence_axis_name_prefix": lambda: P.to_sequence(IMAGE, None, 3),
    "delPen": lambda: P.edit_distance_error(FRAMES, FRAMES, delPen=None),
    "tokensToIgnore": lambda: P.edit_distance_error(FRAMES, FRAMES, tokensToIgnore=0),
    "alpha": lambda: P.local_response_normalization(IMAGE, 1, 1, None, 1),
    "epsilon must": lambda: P.mean_variance_normalization(IMAGE, None),
    "epsilon cannot be nan": lambda: P.mean_variance_normalization(IMAGE, np.nan),
    "scalar": lambda: P.image_scaler(IMAGE, None, [0]),
    "biases": lambda: P.image_scaler(IMAGE, 1, None),
    "spatial_scale": lambda: P.roipooling(IMAGE, [[0, 0, 1, 1]], P.MAX_POOLING, (1, 1), None),
    "normalization_time_constant must": lambda: P.batch_normalization(IMAGE, *STATISTICS, True, None),
    "normalization_time_constant cannot": lambda: P.batch_normalization(IMAGE, *STATISTICS, True, np.nan),
    "as_composite takes": lambda: P.as_composite(None),
    "list of pairs": lambda: P.as_block(P.tanh(inner := P.placeholder()), {inner: IMAGE}, "Tanh"),
    "step must": lambda: decoding.beam_search(None, [0], **SEARCH),
    "scores must be a list": lambda: decoding.ctc_greedy_search(None),
    "array of numbers": lambda: decoding.CTCDecoder().feed([[1, 2], [1]]),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_the_message_names_the_setting(words):
    with pytest.raises(P.PlaitError, match=words):
        MISTAKES[words]()
