"""The manual's table of limits agrees with the constants that enforce them."""

import importlib
import re

from support.processes import ROOT

CONSTANTS = """
    formats.records.MOST_BLOCK_NESTING
    formats.dictionary.MOST_AXES .MOST_ELEMENTS
    model.ops.library_arguments.LONGEST_TEXT .LONGEST_LIST
    model.ops.recurrent.stacks.MOST_LAYERS
    model.ops.spatial.windows.LONGEST_OVERHANG
    formats.dictionary.MOST_NESTING
    engine.runtime.sparse_rows.LARGEST_INDEX
    data.ctf._LONGEST_SEQUENCE
    data.cbf._LARGEST_HEADER
    data.images._LARGEST_FILE .MOST_PIXELS
    data.files._LONGEST_LINE
    data.mlf._MOST_FRAMES
    cntk.brainscript.readers.lines._LONGEST_LINE
    cntk.brainscript.config.variables.MAX_CHARACTERS .MAX_SUBSTITUTIONS
    cntk.brainscript.config.values.MAX_ITEMS
    cntk.brainscript.config.syntax.MAX_NESTING ..loading.MAX_INCLUDE_DEPTH ..variables.MAX_VARIABLE_DEPTH
    cntk.brainscript.language.parser.MOST_FILE_BYTES .MOST_INCLUDES .MOST_TOKENS
    cntk.brainscript.language.evaluator.MOST_NESTED_CALLS ..values.MOST_WAITING .MOST_STEPS
    cntk.brainscript.language.values.MOST_ELEMENTS
    cntk.brainscript.library.shapes.MOST_AXES .MOST_TENSOR_ELEMENTS
    cntk.brainscript.library.decoders.MOST_HYPOTHESES ..sequences._LONGEST_WINDOW ..shaping.MOST_REPEATS
    kaldi.nodes.MOST_NODES
    kaldi.descriptor_syntax.MOST_WORDS .DEEPEST
    kaldi.components.base.LARGEST_DIM .LARGEST_ARRAY
    kaldi.components.base.MOST_TAPS kaldi.wiring.MOST_DELAYS
    kaldi.computability.LONGEST_REACH ..context.LARGEST_MODULUS
    kaldi.computability.MOST_CELLS .MOST_X_VALUES
    kaldi.tokens.LONGEST_TOKEN ..files.transitions._LARGEST_PHONE ..trees.DEEPEST_TREE
    model.ops.recurrent.weighted_graphs.MOST_STATES .MOST_STATES
    formats.onnx.importing.tensors.MOST_AXES .MOST_ELEMENTS
    formats.onnx.importing.graphs._DEEPEST_NESTING
    formats.onnx.importing.shared._MOST_REPEATED_NODES
    formats.onnx.importing.operators.shapes._MOST_PIECES ..lists._LONGEST ...calls._LONGEST_LIST
    formats.onnx.importing.operators.windows._MOST_TRANSPOSED_GROUPS
    formats.onnx.importing.messages._MOST_REREADS
"""
"""A line for each row. A name with leading dots is relative to the module of the one before it."""


def constants(line):
    module = None
    for path in line.split():
        where, _, name = path.rpartition(".")
        module = importlib.import_module(
            where or "." if path[0] == "." else f"plait._src.{where}", module and module.__name__
        )
        yield getattr(module, name)


def number(text):
    power = re.fullmatch(r"2([⁰¹²³⁴-⁹]+)( \N{MINUS SIGN} 1)?", text)
    if power:
        return 2 ** int("".join(str("⁰¹²³⁴⁵⁶⁷⁸⁹".index(digit)) for digit in power[1])) - bool(power[2])
    return int(text.removesuffix(" MiB").replace(",", "")) << 20 * text.endswith("MiB")


def test_the_table_of_limits_is_true():
    section = (ROOT / "docs/promises.md").read_text(encoding="utf-8").split("## Limits")[1].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| (.*) \| (\d.*) \|$", section)
    for (what, limits), line in zip(rows, CONSTANTS.strip().splitlines(), strict=True):
        assert list(map(number, limits.split("; "))) == list(constants(line)), what
