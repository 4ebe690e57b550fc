"""The workloads in CNTK's Python API: runs on Plait and on the real CNTK."""

from types import SimpleNamespace

import cntk as C


def _split(x, parts, width):
    return [C.slice(x, -1, n * width, (n + 1) * width) for n in range(parts)]


def _recur(cell, w, name, x, extra=lambda h: 0):
    hidden = w["r" + name].shape[0]
    m = SimpleNamespace(
        matmul=C.times,
        sigmoid=C.sigmoid,
        tanh=C.tanh,
        sqrt=C.sqrt,
        mean=lambda a: C.reduce_mean(a, axis=0),
        split=lambda a, parts: _split(a, parts, hidden),
    )
    slots = [C.placeholder(hidden, x.dynamic_axes) for _ in range(cell.states)]
    before = [C.sequence.past_value(slot) for slot in slots]
    z = C.times(x, w["w" + name]) + w["b" + name] + extra(before[0])
    after = cell.step(m, z, w["r" + name], *before)
    C.combine(after).replace_placeholders({slot: new.output for slot, new in zip(slots, after)})
    return after[0]


def tagger(work, w):
    x, y = (C.sequence.input_variable(a[0].shape[1]) for a in work.batches[0])
    h = x
    for n in range(len(w) // 3):
        h = _recur(work.cell, w, str(n), h)
    return (x, y), C.cross_entropy_with_softmax(C.times(h, w["out"]), y)


def attention(work, w):
    axes = [C.Axis("source")] + [C.Axis("target")] * 2
    source, target, y = (
        C.sequence.input_variable(a[0].shape[1], sequence_axis=axis) for a, axis in zip(work.batches[0], axes)
    )
    values, valid = C.sequence.unpack(_recur(work.cell, w, "0", source), 0).outputs
    keys, values, valid = (
        C.sequence.broadcast_as(a, target) for a in (C.times(values, w["key"]), values, C.reshape(valid, (1,), 1))
    )

    def attend(h):
        scores = C.times(C.tanh(keys + C.times(h, w["query"])), w["score"]) + (valid - 1) * 1e4
        context = C.reduce_sum(C.softmax(scores, axis=0) * values, axis=0)
        return C.times(C.reshape(context, w["context"].shape[0]), w["context"])

    return (source, target, y), C.cross_entropy_with_softmax(
        C.times(_recur(work.cell, w, "1", target, attend), w["out"]), y
    )


def convolution(work, w):
    x, y = (C.input_variable(a.shape[1:]) for a in work.batches[0])
    h = x
    for name in sorted(w):
        h = C.relu(C.convolution(w[name], h, auto_padding=[False, True, True]))
    return (x, y), C.squared_error(h, y)


def perceptron(work, w):
    x, y = (C.input_variable(a.shape[1:]) for a in work.batches[0])
    h = C.times(x, w["w0"])
    for name in sorted(w)[1:]:
        h = C.times(C.tanh(h), w[name])
    return (x, y), C.cross_entropy_with_softmax(h, y)


def prepare(work, device, variant):
    C.try_set_default_device(C.gpu(0) if device == "gpu" else C.cpu())
    w = {name: C.parameter(init=value, name=name) for name, value in work.weights.items()}
    inputs, loss = globals()[work.kind](work, w)
    trainer = C.Trainer(
        None, (loss, None), [C.sgd(loss.parameters, C.learning_parameter_schedule_per_sample(work.rate))]
    )

    def load(batch):
        feed = {x: C.Value.create(x, data) for x, data in zip(inputs, batch)}

        def step():
            trainer.train_minibatch(feed)
            return trainer.previous_minibatch_loss_average

        return step

    return load
