"""The searches over a CTC model's frames. Each takes log-probabilities, a chunk at a time."""

from __future__ import annotations

import weakref

import numpy as np

from plait._src.engine.ir.types import Array

Found = tuple[tuple[int, ...], float]
"""Tokens, and their log-probability."""


class BestPath:
    """The likeliest class of each frame, with runs merged and blanks dropped."""

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._last_class, self._total = -1, 0.0

    def advance(self, frames: Array, blank: int) -> None:
        path = np.append(self._last_class, frames.argmax(1))
        self._tokens += path[1:][(path[1:] != path[:-1]) & (path[1:] != blank)].tolist()
        self._last_class = path[-1]
        self._total += float(frames.max(1).sum())

    def certain(self, start: int) -> tuple[int, ...]:
        """From a position on, the tokens that no later frame can change."""
        return tuple(self._tokens[start:])

    def found(self) -> list[Found]:
        return [(tuple(self._tokens), self._total)]


class _Prefix:
    """A node in a tree of transcripts, so that a step takes the same time however long they are."""

    __slots__ = ("__weakref__", "length", "parent", "token")

    def __init__(self, parent: _Prefix | None, token: int) -> None:
        self.parent, self.token = parent, token
        self.length: int = 0 if parent is None else parent.length + 1

    def tokens_from(self, start: int) -> tuple[int, ...]:
        prefix, tokens = self, []
        while prefix.parent is not None and prefix.length > start:
            tokens.append(prefix.token)
            prefix = prefix.parent
        return tuple(reversed(tokens))

    def cut_to(self, length: int) -> _Prefix:
        prefix = self
        while prefix.parent is not None and prefix.length > length:
            prefix = prefix.parent
        return prefix


class PrefixBeam:
    """The likeliest transcripts so far, best first, each with the sum over its paths that end in a blank or a token."""

    def __init__(self, width: int) -> None:
        self._width, self._prefixes = width, [_Prefix(None, -1)]
        self._after_blank, self._after_token = np.zeros(1), np.full(1, -np.inf)
        # A prefix may leave the beam and return while its children stay, and must then be the node that they know.
        self._nodes = weakref.WeakValueDictionary[tuple[int, int], _Prefix]()
        self._forks: dict[_Prefix, _Prefix] = {}
        """For the beam that `certain` last saw, each prefix's ancestor just past the certain tokens."""

    def advance(self, frames: Array, blank: int) -> None:
        for frame in frames:
            self._step(frame, blank)

    def _step(self, frame: Array, blank: int) -> None:
        prefixes, totals = self._prefixes, np.logaddexp(self._after_blank, self._after_token)
        lasts, tokens = np.array([prefix.token for prefix in prefixes]), self._promising(frame, blank)
        after_blank, after_token = totals + frame[blank], self._after_token + frame[lasts]
        # A token is doubled only across a blank.
        extended = np.where(lasts[:, None] == tokens, self._after_blank[:, None], totals[:, None]) + frame[tokens]

        rows = {prefix: row for row, prefix in enumerate(prefixes)}
        for row, prefix in enumerate(prefixes):
            if prefix.parent in rows:  # Extending its parent gives this very prefix.
                parent = rows[prefix.parent]
                before = self._after_blank[parent] if lasts[parent] == prefix.token else totals[parent]
                after_token[row] = np.logaddexp(after_token[row], before + frame[prefix.token])
                extended[parent, tokens == prefix.token] = -np.inf

        after_blank = np.append(after_blank, np.full(extended.size, -np.inf))
        after_token = np.append(after_token, extended)
        totals = np.logaddexp(after_blank, after_token)
        best = np.argsort(-totals, kind="stable")[: self._width]
        best = best[totals[best] > -np.inf]
        self._after_blank, self._after_token, self._prefixes = after_blank[best], after_token[best], []
        for choice in best.tolist():
            if choice < len(prefixes):
                self._prefixes.append(prefixes[choice])
            else:
                row, column = divmod(choice - len(prefixes), len(tokens))
                self._prefixes.append(self._child(prefixes[row], int(tokens[column])))

    def _promising(self, frame: Array, blank: int) -> Array:
        """No other token can enter the beam. The two to spare are for the blank, and for a prefix's own last token."""
        count = min(self._width + 2, len(frame))
        classes = np.sort(np.argpartition(frame, -count)[-count:])
        return np.asarray(classes[classes != blank])

    def _child(self, parent: _Prefix, token: int) -> _Prefix:
        return self._nodes.setdefault((id(parent), token), _Prefix(parent, token))

    def certain(self, start: int) -> tuple[int, ...]:
        """From a position on, the tokens that the whole beam agrees on."""
        # An early doubt may last for hours, so the way back to it is not walked for every chunk.
        self._forks = {prefix: self._fork_of(prefix, start) for prefix in self._prefixes}
        if len(set(self._forks.values())) > 1:
            return ()
        self._forks, branches = {}, set(self._prefixes)
        while len(branches) > 1:
            longest = max(prefix.length for prefix in branches)
            branches = {prefix.cut_to(longest - 1) for prefix in branches}
        return branches.pop().tokens_from(start)

    def _fork_of(self, prefix: _Prefix, start: int) -> _Prefix:
        while prefix.length > start + 1 and prefix not in self._forks:
            prefix = prefix.cut_to(prefix.length - 1)
        return self._forks.get(prefix, prefix)

    def found(self) -> list[Found]:
        totals = np.logaddexp(self._after_blank, self._after_token).tolist()
        return [(prefix.tokens_from(0), total) for prefix, total in zip(self._prefixes, totals, strict=True)]
