"""Random nnet3 configs, each with its meaning written out frame by frame in NumPy, as an independent reference."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from plait import kaldi

DIM = 4


@dataclass
class Form:
    """A descriptor's text, and its value at a time: None where it is not computable."""

    text: str
    at: object


def _all(values, combine):
    """It stops at the first value that is missing, which is what ends a recurrence."""
    found = []
    for value in values:
        if value is None:
            return None
        found.append(value)
    return combine(found)


class RandomConfig:
    """`value(name, t)` gives a node's vector for the inputs last passed to `feed`, or None."""

    def __init__(self, seed, backward_recurrences=True):
        self.rng, self.lines, self._nodes, self._names = np.random.default_rng(seed), [], {}, ["input"]
        self._directions = (-1, -1, 1) if backward_recurrences else (-1,)
        self.lines.append(f"input-node name=input dim={DIM}")
        self.has_ivector = self.rng.random() < 0.4
        if self.has_ivector:
            self.lines.append(f"input-node name=ivector dim={DIM}")
        layers = [
            self._plain,
            self._plain,
            self._recurrent,
            self._recurrent,
            self._tdnn,
            self._statistics,
            self._blocks,
        ]
        for n in range(self.rng.integers(1, 4)):
            self._pick(layers)(f"layer{n}")
            self._names.append(f"layer{n}")
        output = self._join("Append", [self._shifted(self._name(self._names[-1])), self._sum()], np.concatenate)
        self.lines.append(f"output-node name=output input={output.text}")
        self._nodes["output"] = output.at
        self.text = "\n".join(self.lines)
        self.network = kaldi.from_config(self.text, seed)

    def feed(self, frames, ivector):
        """`frames` maps times to vectors."""
        given = {"input": frames.get, "ivector": {0: ivector}.get}
        self.value = cache(lambda name, t: (given | self._nodes)[name](t))

    def _pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    # Descriptors

    def _name(self, name):
        return Form(name, lambda t: self.value(name, t))

    def _offset(self, form, k):
        return Form(f"Offset({form.text}, {k})", lambda t: form.at(t + k))

    def _shifted(self, form):
        return self._offset(form, int(self.rng.integers(-3, 4)))

    def _round(self, form, m):
        return Form(f"Round({form.text}, {m})", lambda t: form.at(t // m * m))

    def _switch(self, forms):
        return Form(f"Switch({', '.join(x.text for x in forms)})", lambda t: forms[t % len(forms)].at(t))

    def _join(self, word, forms, combine):
        return Form(f"{word}({', '.join(x.text for x in forms)})", lambda t: _all((x.at(t) for x in forms), combine))

    def _failover(self, first, second, text=None):
        def at(t):
            return value if (value := first.at(t)) is not None else second.at(t)

        return Form(text or f"Failover({first.text}, {second.text})", at)

    def _if_defined(self, form):
        return self._failover(form, Form("", lambda t: np.zeros(DIM)), f"IfDefined({form.text})")

    def _forwarding(self, depth=2):
        kind = self.rng.integers(6) if depth else 0
        if kind < 2:
            return self._shifted(self._name(self._pick(self._names)))
        if kind == 2:
            return self._round(self._forwarding(depth - 1), int(self.rng.integers(2, 4)))
        if kind == 3:
            return self._switch([self._forwarding(depth - 1) for _ in range(self.rng.integers(2, 4))])
        return self._shifted(self._forwarding(depth - 1))

    def _sum(self, depth=2):
        kind = self.rng.integers(9) if depth else 0
        if kind < 3:
            return self._forwarding()
        form = self._sum(depth - 1)
        if kind == 3:
            return self._if_defined(form)
        if kind == 4:
            return self._failover(form, self._sum(depth - 1))
        if kind == 5:
            return Form(f"Scale(-0.5, {form.text})", lambda t: _all([form.at(t)], lambda x: -0.5 * x[0]))
        if kind == 6:
            return self._shifted(form)
        others = [self._sum(depth - 1), Form(f"Const(0.25, {DIM})", lambda t: np.full(DIM, 0.25))]
        if self.has_ivector:
            others += [Form("ReplaceIndex(ivector, t, 0)", lambda t: self.value("ivector", 0))] * 2
        return self._join("Sum", [form, self._pick(others)], sum)

    # Layers

    def _component(self, name, settings, text, at):
        self.lines += [
            f"component name={name} type={settings}",
            f"component-node name={name} component={name} input={text}",
        ]
        self._nodes[name] = at

    def _affine(self, name, form, width):
        def at(t):
            return _all([form.at(t)], lambda x: self._apply(name, x[0]))

        self._component(name, f"AffineComponent input-dim={width} output-dim={DIM}", form.text, at)

    def _apply(self, name, x):
        weights, bias = self.network._components[name].parameters()
        return weights.astype(np.float64) @ x + bias

    def _squashed(self, name, forms):
        self._affine(f"{name}.affine", self._join("Append", forms, np.concatenate), DIM * len(forms))
        source = self._name(f"{name}.affine")
        self._component(
            name, f"TanhComponent dim={DIM}", source.text, lambda t: _all([source.at(t)], lambda x: np.tanh(x[0]))
        )

    def _grounded(self):
        return self._shifted(self._name(self._names[-1]))

    def _plain(self, name):
        self._squashed(name, [self._grounded(), self._sum()])

    def _recurrent(self, name):
        direction, state = self._pick(self._directions), self._name(name)
        delays = [self._offset(state, direction * int(k)) for k in self.rng.integers(1, 4, 2)]
        past = self._pick(
            [delays[0], delays[0], self._switch(delays), self._offset(self._round(state, 2), 2 * direction)]
        )
        past = self._pick([self._if_defined(past), self._if_defined(past), self._failover(past, self._forwarding())])
        self._squashed(name, [self._grounded(), past])

    def _tdnn(self, name):
        form, offsets = (
            self._join("Sum", [self._grounded(), self._sum()], sum),
            self._pick([(-1, 0, 1), (-3, 0), (0, 3)]),
        )
        settings = f"TdnnComponent input-dim={DIM} output-dim={DIM} time-offsets={','.join(map(str, offsets))}"

        def at(t):
            return _all([form.at(t + k) for k in offsets], lambda x: self._apply(name, np.concatenate(x)))

        self._component(name, settings, form.text, at)

    def _statistics(self, name):
        form, (stride, period) = self._grounded(), self._pick([(1, 1), (1, 3), (2, 4)])
        left, right = period * self.rng.integers(0, 4), period * self.rng.integers(1, 6)

        def total(values):
            return sum(found) if (found := [x for x in values if x is not None]) else None

        def extracted(t):
            frames = [form.at(u) for u in range(t // period * period, t // period * period + period, stride)]
            return total([None if x is None else np.concatenate([[1], x]) for x in frames])

        def pooled(t):
            sums = total([self.value(f"{name}.sums", u) for u in range(t - left, t + right + 1, period)])
            return None if t % period or sums is None else np.append(np.log(sums[0]), sums[1:] / sums[0])

        settings = f"input-dim={DIM} input-period={stride} output-period={period} include-variance=false"
        self._component(f"{name}.sums", f"StatisticsExtractionComponent {settings}", form.text, extracted)
        settings = f"input-dim={DIM + 1} input-period={period} left-context={left} right-context={right}"
        settings += " num-log-count-features=1 output-stddevs=false"
        self._component(f"{name}.pool", f"StatisticsPoolingComponent {settings}", f"{name}.sums", pooled)
        self._affine(name, self._round(self._name(f"{name}.pool"), period), DIM + 1)

    def _blocks(self, name):
        """Two frames side by side are dealt out along x, and collected again in the other order."""
        first, second = self._grounded(), self._sum()
        pair = self._join("Append", [first, second], np.concatenate)
        self._component(f"{name}.dealt", f"DistributeComponent input-dim={2 * DIM} output-dim={DIM}", pair.text, None)
        text = f"Append(Offset({name}.dealt, 0, 1), ReplaceIndex({name}.dealt, x, 0))"
        self._affine(name, Form(text, self._join("Append", [second, first], np.concatenate).at), 2 * DIM)


def rows(times, sequences=1):
    return np.array([(n, t, 0) for t in times for n in range(sequences)])
