"""What fuzzing, and other spellings of sound files, have shown in Kaldi's parsers."""

from pathlib import Path

import numpy as np
import pytest

from plait import kaldi

CONFIG = """input-node name=input dim=2
component name=c type=AffineComponent input-dim=2 output-dim=3
component-node name=a component=c input=input
output-node name=output input=%s
"""


@pytest.mark.parametrize("end", [b"\r", b"\r\n", b" \n\n"])
def test_line_ends_make_no_difference_to_a_text_model(end):
    network, file = kaldi.from_config(CONFIG % "a"), Path("model")
    network.save(file, binary=False)
    file.write_bytes(file.read_bytes().replace(b"\n", end))
    np.testing.assert_array_equal(kaldi.load(file).compute(np.eye(2)), network.compute(np.eye(2)))


def test_the_context_takes_in_every_shift_of_a_long_modulus():
    assert kaldi.from_config(CONFIG % "Round(a, 70)").context == (69, 0)
