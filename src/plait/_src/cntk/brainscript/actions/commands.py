"""Running or checking the commands of a configuration, in order."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence

from plait._src.base.files import MissingFileError
from plait._src.base.outputs import replacing
from plait._src.base.text import encoded
from plait._src.cntk.brainscript.actions.action import Action, Context
from plait._src.cntk.brainscript.actions.describe import DumpNode, Plot
from plait._src.cntk.brainscript.actions.evaluate import CrossValidate, Test
from plait._src.cntk.brainscript.actions.modify import BatchNormStatistics, Edit
from plait._src.cntk.brainscript.actions.train import Train
from plait._src.cntk.brainscript.actions.vocabulary import WriteWordAndClass
from plait._src.cntk.brainscript.actions.write import Write
from plait._src.cntk.brainscript.config import Block, Value, unread_keys
from plait._src.cntk.brainscript.config.values import nearest
from plait._src.cntk.brainscript.running.log import log, warn
from plait._src.engine.backends.processors import usable_processors
from plait._src.engine.runtime.devices import DeviceDescriptor, all_devices, cpu, gpu, running_on
from plait._src.engine.runtime.world import world
from plait._src.model.graph.dialects import Dialect, speaking
from plait._src.model.graph.initializers import restart_seeds

_ACTIONS: dict[str, Callable[[Block, Context], Action]] = {
    "train": Train,
    "trainRNN": Train,
    "test": Test,
    "eval": Test,
    "cv": CrossValidate,
    "write": Write,
    "dumpNode": DumpNode,
    "dumpNodes": DumpNode,
    "plot": Plot,
    "edit": Edit,
    "bnstat": BatchNormStatistics,
    "writeWordAndClass": WriteWordAndClass,
}
_UNSUPPORTED_ACTIONS = ("adapt", "svd", "createlabelmap", "convertdbn", "exportdbn")
_TUNING_HINTS = (
    "traceLevel shareNodeValueMatrices hyperCompressMemory optimizeGradientAccumulation forceDeterministicAlgorithms "
    "prefetch synchronizeCUDAKernelExecutions traceGPUMemoryAllocations cudnnAutotunePolicy profilerEnabled "
    "profilerBufferSize profilerSyncGpu parallelTrain progressTracing WorkDir appendLogFile lockGPU excludedDevices"
)
_BANNER_WIDTH = 78
_SEEDS_PER_COMMAND = 1 << 20


def command_names(root: Block) -> list[str]:
    if not root.has("command") and root.has("train"):
        return ["train"]
    if not (names := [item.text() for item in root.value("command").items()]):
        raise root.value("command").error("it must name at least one block")
    return names


def _commands(root: Block) -> list[tuple[Block, str]]:
    """Each action with its block. All are looked up first, so that a slip does not show after days of training."""
    commands = []
    for number, name in enumerate(command_names(root)):
        if not root.has(name):
            blocks = [e.key.string for e in root.entries.values() if e.layers[0].string.startswith(("[", "{"))]
            close = nearest(name, blocks)
            hint = f"Did you mean {close}?" if close else f"The blocks are {', '.join(blocks) or 'none'}."
            raise root.value("command").items()[number].error("there is no block of that name", hint=hint)
        block = root.block(name)
        if not (actions := block.array("action", _action, ["train"])):
            raise block.value("action").error("it must name at least one action")
        commands += [(block, action) for action in actions]
    return commands


def _action(value: Value) -> str:
    if value.text().lower() in _UNSUPPORTED_ACTIONS:
        raise value.error("Plait does not support that action", hint=f"It has {', '.join(_ACTIONS)}.")
    return value.choice(_ACTIONS)


def _set_up(root: Block) -> None:
    if (threads := root.integer("numCPUThreads", 0)) != 0:
        available = usable_processors()
        # A negative number leaves that many processors free.
        os.environ["PLAIT_THREADS"] = str(min(threads, available) if threads > 0 else max(available + threads, 1))
    root.ignore(*_TUNING_HINTS.split(), "stderr", "timestamping", "doneFile")


def _device_for(block: Block, warned: set[str]) -> DeviceDescriptor | None:
    """None stands for the default device."""
    device = block.find("deviceId")
    if device is None or (word := device.text().strip().lower()) == "auto":
        return None
    if word in ("cpu", "-1"):
        return cpu()
    if not word.isdecimal() or len(word) > 9:
        raise device.error("it must be auto, cpu, -1 or the number of a GPU")
    if int(word) < len(all_devices()) - 1:
        return gpu(int(word))
    if word not in warned:
        warned.add(word)
        warn(
            f"{device.position}: deviceId is {word}, but there is no such GPU that Plait can use, so it runs on the CPU"
        )
    return cpu()


@speaking(Dialect.CNTK)
def _prepared(block: Block, action: str, context: Context, warned: set[str]) -> Action:
    _device_for(block, warned)
    block.choice("precision", ("float", "double"), "float")
    # Only SimpleNetworkBuilder reads defaultHiddenActivity, which many test blocks repeat.
    block.ignore(*_TUNING_HINTS.split(), "modelPath", "makeMode", "defaultHiddenActivity")
    prepared = _ACTIONS[action](block, context)
    for message in unread_keys(context.root, block):
        warn(message)
    return prepared


@speaking(Dialect.CNTK)
def run_commands(root: Block, arguments: Sequence[str], allows_shell: bool) -> None:
    log(f"Running on {socket.gethostname()} at {time.strftime('%Y/%m/%d %H:%M:%S')}")
    log(f"Command line: \ncntk  {'  '.join(arguments)}")
    _set_up(root)
    commands, context, warned = _commands(root), Context(root, allows_shell), set[str]()
    log(f"Commands: {' '.join(command_names(root))}")
    log(f'Precision = "{root.choice("precision", ("float", "double"), "float")}"')
    for number, (block, action) in enumerate(commands):
        # Initial values must not depend on whether the earlier commands ran, were resumed or had nothing left to do.
        restart_seeds(1 + number * _SEEDS_PER_COMMAND)
        title = f'Action "{action}"'
        frame = ["#" * _BANNER_WIDTH, f"#{'':{_BANNER_WIDTH - 2}}#"]
        log("\n".join(["", *frame, f"# {title:{_BANNER_WIDTH - 3}}#", *reversed(frame), ""]))
        if is_training := _ACTIONS[action] is Train:
            log(f"CNTKCommandTrainBegin: {block.name}")
        with running_on(_device_for(block, warned)):
            _prepared(block, action, context, warned).run()
        if is_training:
            log(f"CNTKCommandTrainEnd: {block.name}")
        log(f"\n{title} complete.\n")
    for message in unread_keys(root, root):
        warn(message)
    if done := root.find("doneFile"):
        world().on_main("writing doneFile", lambda: _mark_done(done.file_name()))
    # Early versions end with the first of these lines, and later ones with the second.
    log("__COMPLETED__\nCOMPLETED.")


def _mark_done(path: str) -> None:
    with replacing(path) as file:
        file.write(
            encoded(f"successfully finished at {time.strftime('%Y/%m/%d %H:%M:%S')} on {socket.gethostname()}\n")
        )


def check_commands(root: Block) -> Iterator[str]:
    """Prepare each command and read the head of its data, without running it. Yields a report, line by line."""
    _set_up(root)
    context, warned = Context(root, is_check=True), set[str]()
    for block, action in _commands(root):
        try:
            prepared = _prepared(block, action, context, warned)
        except MissingFileError as error:
            if not any(repr(os.path.basename(path))[1:] in error.message for path in context.planned):
                raise
            yield f"{block.name} ({action}): not checked, since it builds on a model that an earlier command saves."
            continue
        yield f"{block.name} ({action}): {prepared.summary}"
        yield from (f"  {path}: {reader.check()}" for path, reader in prepared.readers)
        context.planned |= {os.path.abspath(path): network for path, network in prepared.products.items()}
        if isinstance(prepared, WriteWordAndClass) and not prepared.has_written():
            yield "Later commands are not checked, since they may need its files."
            return
    for message in unread_keys(root, root):
        warn(message)
