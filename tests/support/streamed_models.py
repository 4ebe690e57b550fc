"""Models of a sequence of 3-vectors, which between them use every way in which a stream waits and remembers."""

import plait as P
from plait import layers as L
from plait import sequence as S


def residual_lookahead(x):
    h = L.Dense(3, activation=P.tanh)(x)
    for steps in (1, 3):
        h = h + L.Dense(3, activation=P.tanh)(P.splice(S.past_value(h, 0.5), S.future_value(h, -1, steps)))
    return h


def strided_then_recurrent(x):
    h = L.SequentialConvolution(3, 4, strides=2, reduction_rank=1)(x)
    return L.Recurrence(L.GRU(3))(h)


def padded_and_strided(x):
    h = L.SequentialConvolution(4, 2, pad=True, strides=2, dilation=2, activation=P.tanh)(x)
    return L.Convolution(3, 2, sequential=True, pad=True, strides=3)(h)


def long_delay(x):
    state = P.placeholder(3, x.dynamic_axes)
    new = P.tanh(x + L.Dense(3)(S.past_value(state, 0.3, 4)))
    return new.replace_placeholders({state: new})


def every_third(x):
    return L.Recurrence(L.GRU(2))(S.gather(x, S.broadcast_as(P.constant(1 / 3, 1), x)))


def slower_and_back(x):
    """The condition looks further ahead than what it chooses, and repeats some frames."""
    counts = P.round(P.abs(S.future_value(x, 1, 2)[0]))
    slow = S.future_value(L.Recurrence(L.GRU(3))(S.gather(x, counts)))
    return S.scatter(slow, counts) + S.future_value(x)


def chosen_twice(x):
    h = S.gather(x, P.greater(x[0], -0.5))
    return S.gather(S.future_value(h), P.less(S.future_value(h)[1], 0.5))


MODELS = {
    "every third frame": every_third,
    "slower and back": slower_and_back,
    "chosen twice": chosen_twice,
    "chosen at the end": lambda x: S.gather(x, S.is_last(x)),
    "where": lambda x: S.where(P.greater(x[0], 0)),
    "summary of chosen frames": lambda x: S.reduce_sum(chosen_twice(x)) + S.last(x),
    "window": lambda x: P.combine(L.PastValueWindow(3, axis=-2)(x).outputs[0]),
    "row by row": lambda x: L.Dense(2)(x),
    "lstm": lambda x: L.Recurrence(L.LSTM(4), initial_state=0.1)(L.Recurrence(L.GRU(5))(x)),
    "long delay": long_delay,
    "lookahead": residual_lookahead,
    "lookahead into a recurrence": lambda x: L.Recurrence(L.LSTM(2))(residual_lookahead(x)),
    "padded convolution": lambda x: L.SequentialConvolution(5, 2, pad=True)(x),
    "strided convolution": strided_then_recurrent,
    "padded and strided": padded_and_strided,
    "boundaries": lambda x: x * S.is_first(x) + S.is_last(x),
    "slices": lambda x: S.slice(x, 2, 0) * S.slice(x, 0, -2),
    "head": lambda x: S.slice(x, 1, 4),
    "first frame": lambda x: x - S.broadcast_as(L.Dense(3)(S.first(x)), x),
    "fold": lambda x: L.Dense(2)(L.Fold(L.LSTM(4))(x)),
    "reductions": lambda x: S.reduce_sum(residual_lookahead(x)) * S.reduce_max(x) + S.slice(x, -3, -2),
}


def random_model(rng, x, depth=2):
    """A chain of random steps from 3-vectors to 3-vectors. Some fork, or visit a slower axis and come back."""

    def number(low, high):
        return int(rng.integers(low, high + 1))

    def counts(h):
        chooser = S.delay(h[0], 0.5, number(-2, 2))
        forms = [P.greater(chooser, 0), P.round(P.abs(chooser)), S.broadcast_as(P.constant(rng.random() * 2, 1), h)]
        return forms[number(0, 2)]

    def there_and_back(h):
        condition = counts(h)
        return h + S.scatter(on_one_axis(S.gather(h, condition), 0), condition)

    def on_one_axis(h, depth):
        steps = [
            lambda: S.delay(h, rng.normal(), number(-3, 5)),
            lambda: L.Recurrence(L.GRU(3), initial_state=rng.normal())(h),
            lambda: L.SequentialConvolution(number(1, 4), 3, pad=True, dilation=number(1, 2), activation=P.tanh)(h),
            lambda: h + S.broadcast_as(S.slice(h, 2, 3), h),
            lambda: h * S.is_first(h) + S.is_last(h) + long_delay(h),
            lambda: there_and_back(h),
            lambda: on_one_axis(h, depth - 1) + on_one_axis(on_one_axis(h, depth - 1), depth - 1),
        ]
        return steps[number(0, 6 if depth else 4)]()

    for _ in range(number(1, 3)):
        x = on_one_axis(x, depth)
        changes = [
            lambda h: h,
            lambda h: S.gather(h, counts(h)),
            lambda h: S.slice(h, number(1, 3), -number(0, 2)),
            lambda h: S.slice(h, number(0, 2), number(4, 9)),
            lambda h: L.SequentialConvolution(number(1, 4), 3, pad=True, strides=2)(h),
            lambda h: L.Convolution(number(1, 4), 3, True, pad=bool(number(0, 1)), strides=number(1, 3))(h),
        ]
        x = changes[number(0, 5)](x)
    return P.combine(x, S.reduce_sum(x) + S.last(x)) if number(0, 1) else P.combine(x)
