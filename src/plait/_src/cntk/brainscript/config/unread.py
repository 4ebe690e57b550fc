"""Warnings about keys that nothing reads, which are usually misspelt or in the wrong block."""

from __future__ import annotations

import re
from collections.abc import Iterator

from plait._src.cntk.brainscript.config.block import Block, Entry
from plait._src.cntk.brainscript.config.text import COMMAND_LINE
from plait._src.cntk.brainscript.config.values import nearest
from plait._src.cntk.brainscript.config.variables import VARIABLE

_NAME = re.compile(r"[^\W\d][\w.-]*")


def unread_keys(root: Block, command: Block) -> list[str]:
    """A message for each suspect key in the blocks opened so far. No key is reported twice.

    The blocks of other commands have not been read yet, and are left out, unless `command` is the root.
    """
    variables = {
        use[1].lower()
        for entry in root.entries.values()
        for layer in entry.layers
        for use in VARIABLE.finditer(layer.string)
    }
    messages = []
    for block in _opened(root):
        if command is not root and block is not command and "action" in block.sought and block.parent is root:
            continue
        for key, entry in block.entries.items():
            if block.is_read(entry) or (block is root and key in variables):
                continue
            if reason := _outer_suspicion(block, entry) if block is root else _suspicion(block, entry):
                block.mark_read(entry)
                path = f"{block.path}.{entry.key.string}".lstrip(".")
                messages.append(f"{entry.key.position()}: {path} has no effect. {reason}")
    return messages


def _opened(block: Block) -> Iterator[Block]:
    # A block that was asked nothing may yet be read by a later command.
    if block.sought:
        yield block
    for child in block.children:
        yield from _opened(child)


def _suspicion(block: Block, entry: Entry) -> str:
    if entry.key.string.lower() in block.sought:
        return ""
    close = nearest(entry.key.string, block.sought.values())
    if close:
        return f"Did you mean {close}?"
    # One reader's block often holds the streams of another kind of reader too.
    is_foreign = entry.layers[0].string.startswith(("[", "{")) and not any(map(block.is_read, block.entries.values()))
    return "" if is_foreign else "It is not a key of this block."


def _outer_suspicion(root: Block, entry: Entry) -> str:
    """The top level also holds other commands and their settings, so being unread is not enough there."""
    key, is_override = entry.key.string, entry.key.position().file == COMMAND_LINE
    if key.lower() not in root.sought:
        if not _NAME.fullmatch(key):
            return "It is not a setting."
        if entry.layers[0].string.startswith(("[", "{")) and not is_override:
            return ""
        close = nearest(
            key, {*root.sought.values(), *root.names()} - {key} if is_override else root.sought.values(), 0.85
        )
        return f"Did you mean {close}?" if close else ""
    inner = [block for block in _opened(root) if block is not root and key.lower() in block.entries]
    if not (is_override and inner):
        return ""
    names = inner[0].path.split(".")
    return f"The block {inner[0].path} sets its own; write {'=['.join([*names, key])}=...{']' * len(names)}."
