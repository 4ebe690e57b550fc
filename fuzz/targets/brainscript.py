"""The configurations of the `cntk` command, and the networks in them."""

import ast
import contextlib
import re

from fuzz import mutations
from fuzz.targets import TESTS, Target, saved
from fuzz.targets.data import READERS, write_data_files
from fuzz.targets.models import evaluate
from plait import PlaitError
from plait._src.cntk.brainscript import config
from plait._src.cntk.brainscript.actions.commands import check_commands
from plait._src.cntk.brainscript.library import evaluate_network
from support import configurations

_INPUTS = "x = Input (3:2) ; v = Input (3) ; w = Input (3) ; y = Input (3) ; flag = Input (1) ; image = Input (6:4:2)"
_LOWERED = (
    ("plait._src.cntk.brainscript.language.values", "MOST_STEPS", 20_000),
    ("plait._src.cntk.brainscript.library.shapes", "MOST_TENSOR_ELEMENTS", 10**6),
)
_JOB = """command = job ; modelPath = model
job = [ action = train ; reader = [ %s ] ; SGD = [ maxEpochs = 1 ; learningRatesPerMB = 0.5*2:0.1 ]
  BrainScriptNetworkBuilder = [ x = Input (%d) ; criterionNodes = (ReduceSum (x * Parameter (1, 1))) ] ]
"""


def _literals(*names):
    """The strings in some tests, among which are hundreds of small pieces of the two languages."""
    trees = [ast.parse((TESTS / f"brainscript/test_{name}.py").read_text("utf-8")) for name in names]
    found = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [text for text in dict.fromkeys(found) if isinstance(text, str) and ("=" in text or "(" in text)]


def _accepted(run, texts):
    for text in texts:
        with contextlib.suppress(PlaitError):
            run(data := text.encode(errors="replace"))
            yield data


def _config_seeds():
    write_data_files()
    configurations.write_data("data.ctf", configurations.X, configurations.Y)
    saved("part.cntk", b"rate = 0.5 # included\n")
    job = configurations.CONFIG
    endings = {"sgd": "train = [ SGD = [ %s ] ]", "actions": "command = write : test\n%s"}
    jobs = [job + endings[name] % text for name in endings for text in _literals(name) if re.match(r"\w+=", text)]
    jobs += [_JOB % (reader.settings, reader.sizes["x"]) for reader in READERS.values()]
    return [*_accepted(_config, [job, "include=part.cntk\nx = $rate$", *jobs, *_literals("config")])]


def _walk(block, depth):
    for name in block.names():
        value = block.value(name)
        for read in value.text, value.flag, value.integer, value.real, value.items:
            with contextlib.suppress(PlaitError):
                read()
        if value.is_block and depth < 5:
            _walk(value.block(), depth + 1)


def _config(data):
    """Everything that `plait check` does, or for a text without commands, reading every value in every way."""
    root = config.load([f"configFile={saved('job.cntk', data)}"]).root
    return list(check_commands(root)) if root.has("command") else _walk(root, 0)


def _script_seeds():
    forms = "r = %s\noutputNodes = (r)", "r = %s\noutputNodes = (if r == r then v else v)", "%s"
    texts = _literals("library", "language", "networks")
    return [*_accepted(_script, [form % text for text in texts if len(text) < 2000 for form in forms])]


def _script(data):
    text = "{%s}" % data.decode(errors="surrogateescape")  # noqa: UP031
    source = text if "Input" in text else f"{{ {_INPUTS}\nnet = new ComputationNetwork {text} }}.net"
    evaluate(evaluate_network(config.Text.of(source, "net.bs")).function)


CONFIG = Target(
    _config_seeds,
    _config,
    mutations.text,
    tuple(f"plait._src.cntk.brainscript.{part}" for part in ("config", "actions", "sgd", "readers", "simple_builder")),
    backend="cpu",
    lowered_limits=_LOWERED,
)
LANGUAGE = Target(
    _script_seeds,
    _script,
    mutations.text,
    ("plait._src.cntk.brainscript.language", "plait._src.cntk.brainscript.library"),
    lowered_limits=_LOWERED,
)
