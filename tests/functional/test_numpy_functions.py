"""Each program runs on NumPy's arrays for its value, and by finite differences for two derivatives."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special

import plait as P

RNG = np.random.default_rng(1)
X, DIRECTION, DATA = RNG.normal(size=(3, 4, 3))
LABELS = np.array([2, 0, 1, 2])
GAPS = np.where(DATA > 0.5, np.nan, 0)
la = np.linalg


def spd(x):
    return x.T @ x + np.eye(3)


def unit(x):
    return np.tanh(x) * 0.4 + 0.5


def cube(x):
    return np.stack([x, x * x])


def after(change, start=np.copy):
    def program(x):
        y = start(x)
        change(y, x)
        return y

    return program


def assigned(key, values):
    return after(lambda y, x: y.__setitem__(key(x) if callable(key) else key, values(x)))


def through_views(x):
    y = x * 1
    row, turned, alias = y[1], y.T, y
    row *= x[0]
    turned[0, ::2] = x[0, :2] ** 2
    y[2:][0][1] += x[3, 0]
    alias += 1
    y.flat[::4] *= x[0]
    first, second = np.split(y, 2)
    first -= second
    np.einsum("ii->i", y[:3])[:] *= 2
    y[np.argmax(x[:, 0])][0] = 7
    return y + row + turned.T


def through_copies(x):
    y = x * 1
    element = y[0, 0]
    element += 1
    for copy in (
        y[[0, 1]],
        y.flatten(),
        np.take(y, 0, 0),
        np.roll(y, 0),
        +y,
        y.astype(float),
        np.sum(y, ()),
        np.diff(y, 0) * 1,
    ):
        copy *= 2
    return y * element


def into_plain_arrays(x):
    total, buffer = np.zeros(3), np.ones(3)
    for row in x:
        total += row * buffer
        buffer *= 2
    return total


def square_root(x):
    target, root = np.sum(x * x), 1.0
    while abs(root * root - target) > 1e-13:
        root = (root + target / root) / 2
    return root


UFUNCS = """sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh exp exp2 expm1 log log2 log10 log1p sqrt
    cbrt square reciprocal negative positive fabs sign floor ceil trunc rint deg2rad degrees isnan signbit modf
    add subtract multiply divide floor_divide remainder fmod divmod power float_power maximum minimum fmax fmin hypot
    arctan2 logaddexp logaddexp2 copysign heaviside less equal logical_and vecdot conjugate"""
SPECIAL = """erf erfc expit logit log_expit xlogy xlog1py ndtr log_ndtr entr rel_entr kl_div exp10 cosm1 huber
    pseudo_huber boxcox boxcox1p gammaln digamma gamma betaln beta erfcx erfinv ndtri i0 i0e i1 i1e"""


def of_ufunc(ufunc):
    return lambda x: ufunc(*[unit(x), unit(x[::-1] * 2)][: ufunc.nin])


PROGRAMS = {
    "ufuncs": lambda x: [of_ufunc(getattr(np, name))(x) for name in UFUNCS.split()],
    "special": lambda x: [of_ufunc(getattr(special, name))(x) for name in SPECIAL.split()],
    "tails": lambda x: [
        special.log_ndtr(x * 20) / 100,
        special.xlogy(0, x * 0),
        special.gamma(unit(x) - 2),
        np.sinc(x),
    ],
    "operators": lambda x: [2**x, -x % 0.7, 3 // x, abs(x) ** 1.5, x**0, x**5, (x > 0) ^ (x < 1), ~(x > 0), x == x],
    "integers": lambda x: [(i := np.argsort(x)) << 2, i >> 1, i / 2, i // 2, i**2, i * x, np.sqrt(i), np.gcd(i, 4)],
    "ufunc keywords": lambda x: [np.log(x, where=x > 0, out=np.zeros_like(x)), np.add(x > 0, x > 1, dtype=int)],
    "reduce": lambda x: [f.reduce(x, 1) for f in (np.add, np.multiply, np.fmax, np.logaddexp, np.subtract, np.hypot)],
    "accumulate": lambda x: [f.accumulate(x) for f in (np.add, np.multiply, np.maximum, np.logaddexp)],
    "outer and reduceat": lambda x: [np.subtract.outer(x[0], x), np.add.reduceat(x, [0, 3, 1])],
    "at": after(lambda y, x: [f.at(y, LABELS, x * x) for f in (np.add, np.subtract, np.multiply, np.maximum)]),
    "basic indices": lambda x: [x[1], x[-1, 2], x[:, None, ::-2], x[..., 0], x[9:], x[np.int64(1), ...], x[()], *x],
    "index arrays": lambda x: [x[LABELS], x[[0, 1], [1, 2]], cube(x)[[0, 1], :, [1, 2]], x[np.ix_([0, 2], [1])], x[[]]],
    "masks": lambda x: [x[DATA > 0], x[x > 0], x[x[:, 0] > 0, 1:], cube(x)[:, x < 0], x[True], x[np.where(x > 0)]],
    "traced indices": lambda x: [x[np.argmax(x[:, 0])], x[np.argsort(x, 0), 0], x[0] * DATA[np.argmin(x[0])]],
    "set a slice": assigned(np.s_[::2, 1:], lambda x: x[0, :2] ** 2),
    "set twice": assigned([0, 0, 2], lambda x: x[1:] ** 2),
    "set by a mask": assigned(lambda x: x > 0, lambda x: x[0, 0] ** 2),
    "set many by a mask": assigned(lambda x: x > 0, lambda x: x[x > 0] ** 2),
    "views": through_views,
    "copies": through_copies,
    "plain arrays": into_plain_arrays,
    "writing functions": after(
        lambda y, x: [
            np.fill_diagonal(y, x[3] ** 2),
            np.put(y, [1, 5], x[0, 0]),
            np.putmask(y, DATA > 1, x[1]),
            np.place(y, DATA < -1, x[2]),
            np.put_along_axis(y, LABELS[:, None], x[:, :1] * 3, 1),
            np.copyto(y, x * 2, where=x > 1),
            np.multiply(y, x, out=y),
            y.sort(0),
        ]
    ),
    "like": after(lambda y, x: y.__setitem__(1, x[0, 0]), lambda x: np.zeros(3, like=x)),
    "indexing plain arrays": lambda x: np.eye(3)[np.argmax(x, 1)] * x,
    "control flow": lambda x: [
        square_root(x),
        x if x.sum() > 0 else -x,
        max(x[0]),
        sorted(x[1])[1],
        x * int(x[0, 0] * 9),
    ],
    "arrays of scalars": lambda x: [
        np.array([x[0, 0], x[1, 1] ** 2, 1]) @ x.T,
        np.sin(np.array([[x[0, 0], x[0, 1]], [x[1, 0], x[1, 1]]])),
        np.array([x[0], x[1] ** 2]).sum(0) * x,
        np.mean([x[0, 0], x[1, 1] ** 2]) + np.std([*x[0]]) + la.norm([*x[1]]),
        np.asarray(x) * 2,
        np.array([[x[0, 0], 1], [2, x[1, 1]]], like=x),
    ],
    "scipy": lambda x: [optimize.rosen(x[0]), sparse.csr_matrix(DATA.T) @ x, x @ sparse.csr_matrix(DATA.T)],
    "reshaping": lambda x: [
        x.reshape(2, -1),
        x.reshape((6, 2), order="F"),
        x.ravel("F"),
        x[None].squeeze(),
        x.T.flatten(),
    ],
    "axes": lambda x: [
        cube(x).transpose(1, 0, 2),
        cube(x).mT,
        np.rollaxis(cube(x), 2),
        np.moveaxis(cube(x), 0, -1),
        np.expand_dims(x, (0, 2)),
        np.atleast_3d(x),
        np.atleast_2d(x[0], 1.0)[0],
        *np.broadcast_arrays(x[0], x[:, :1]),
    ],
    "turning": lambda x: [
        np.flip(x),
        np.fliplr(x),
        np.rot90(x),
        np.rot90(x, -1),
        np.roll(x, (1, 2), (0, 1)),
        np.roll(x, 5),
    ],
    "splitting": lambda x: [
        *np.array_split(x, 3),
        *np.hsplit(x, [1]),
        *np.unstack(x, axis=1),
        sliding_window_view(x, (2, 2)),
    ],
    "joining": lambda x: [
        np.vstack([x, x[0], [1, 2, 3]]),
        np.hstack([x[0], 1, x[0, 0]]),
        np.dstack([x, DATA]),
        np.column_stack([x, LABELS]),
        np.append(x, [1, x[0, 0]]),
        np.concatenate(x),
        np.block([[x, x[:, :1]], [x[0], 1]]),
    ],
    "inserting": lambda x: [
        np.insert(x, 1, x[0] ** 2, 0),
        np.insert(x[0], 0, 1),
        np.delete(x, [0, 2], 0),
        np.resize(x, (5, 3)),
    ],
    "repeating": lambda x: [
        np.tile(x, 2),
        np.repeat(x, 2, 1),
        x.repeat(LABELS, 0),
        np.kron(x[:2], x[0]),
        np.kron(np.eye(2), x),
    ],
    "padding": lambda x: [
        np.pad(x, 1),
        np.pad(x, (1, 2), "reflect"),
        np.pad(x, [(1, 0), (2, 1)], constant_values=(1, 2)),
    ],
    "computed padding": lambda x: [np.pad(x, (1, 2), "mean"), np.pad(x, (2, 1), "linear_ramp", end_values=(1, 2))],
    "indices of triangles": lambda x: [x[np.triu_indices_from(x, 1)], x[np.tril_indices_from(x)], x.flat[::5]],
    "diagonals": lambda x: [
        np.diag(x, 1),
        np.diag(x[0], -1),
        np.diagflat(x[:1]),
        np.triu(x[0]),
        np.tril(x, -1),
        x.trace(1),
    ],
    "making": lambda x: [
        np.full_like(x, x[0, 0]),
        np.ones_like(x, shape=2),
        np.linspace(x[0], x[1], 4, axis=1),
        *np.linspace(0, x[0, 0], 3, endpoint=False, retstep=True),
        np.logspace(x[0, 0], 1, 3),
        np.geomspace(1, unit(x[0]), 3),
        *np.meshgrid(x[0], x[:, 0], [1, 2]),
        np.vander(x[0], 4),
    ],
    "choosing": lambda x: [
        np.where(x > 0, x, 0),
        np.select([x > 1, x > 0], [x, x**2], -1),
        np.piecewise(x, [x > 0], [np.log, 2]),
        np.choose(LABELS, x.T),
        x.clip(max=0.2),
        np.clip(0.1, x, 1),
        np.take(x, [13, -1], mode="wrap"),
        x.compress([True, False, True], 1),
        np.nan_to_num(x + GAPS),
        np.apply_along_axis(lambda v: np.outer(v, v), 0, x),
    ],
    "sorting": lambda x: [
        np.sort(x, None),
        np.partition(x, 1)[:, 1],
        np.searchsorted(np.sort(x[0]), x),
        np.searchsorted([0, 1], x, "right"),
        *np.unique(x, return_inverse=True),
        np.bincount(LABELS, x[:, 0]),
        np.digitize(x, [0, 1]),
    ],
    "sums": lambda x: [
        x.sum((0, 1), keepdims=True),
        x.sum(0, where=x > 0, initial=1),
        x.prod(1),
        (x > 0).sum(),
        x.cumsum(),
    ],
    "extremes": lambda x: [
        x.max(0, initial=0.5),
        np.amin(x, where=x > 0, initial=9),
        np.ptp(x, 1),
        x.argmin(0),
        (x > 1).any(0),
    ],
    "differences": lambda x: [
        np.diff(x, 2, 0, prepend=0),
        np.ediff1d(x, 1),
        np.cumulative_sum(x, axis=1, include_initial=True),
    ],
    "gaps": lambda x: [
        f(x + GAPS, 0) for f in (np.nansum, np.nanmean, np.nanvar, np.nanmax, np.nancumsum, np.nanmedian, np.nanprod)
    ],
    "means": lambda x: [
        x.mean(0, where=DATA < 1),
        (x > 0).mean(),
        x.std(1, ddof=1),
        np.average(x, 0, unit(x[:, 0])),
        *np.average(DATA, weights=unit(x), returned=True),
    ],
    "quantiles": lambda x: [
        np.median(x),
        np.median(x, 1, keepdims=True),
        np.percentile(x, [10, 50], 0, keepdims=True),
        np.quantile(DATA, unit(x[0, 0])),
        *(np.quantile(x, 0.3, 1, method=method) for method in ("lower", "higher", "nearest", "midpoint")),
    ],
    "covariances": lambda x: [
        np.cov(x),
        np.cov(x[0], x[1], bias=True),
        np.cov(x, rowvar=False, fweights=LABELS, aweights=unit(x[:, 0])),
        np.corrcoef(x),
    ],
    "products": lambda x: [
        np.dot(x, 2),
        np.inner(x, x),
        np.vdot(x, x),
        np.dot(cube(x), x.T),
        np.tensordot(x, x, (0, 0)),
        LABELS @ x,
    ],
    "einsum": lambda x: [np.einsum("...i,ji", x, x, optimize=True), np.einsum(x, [0, 1], x, [2, 1], [2, 0])],
    "cross": lambda x: [np.cross(x, x[0] ** 2), np.cross(x.T, DATA.T, axis=0)],
    "convolutions": lambda x: [
        f(*pair, mode)
        for f in (np.convolve, np.correlate)
        for pair in [(x.ravel(), x[:, 0]), (x[:, 0], x.ravel()), (x[0], x[:, 1])]
        for mode in ("full", "same", "valid")
    ],
    "interpolating": lambda x: [
        np.interp(x, [-1, 0, 0.5], x[0]),
        np.interp(DATA, np.sort(x[:, 0]), LABELS, 5, x[0, 0]),
    ],
    "periodic": lambda x: np.interp(x, [0.2, 1.5, -0.1], x[0], period=1),
    "calculus": lambda x: [
        np.trapezoid(x, x[0] ** 2),
        np.trapezoid(x, dx=0.1, axis=0),
        *np.gradient(x, 0.5),
        np.gradient(x, np.cumsum(unit(x[:, 0])), axis=0, edge_order=2),
        np.unwrap(x * 5),
    ],
    "rounding": lambda x: [x.round(1), np.around(x), np.isclose(x, 0.3, atol=0.1), x.astype(int), x.real + x.imag],
    "polynomials": lambda x: [
        np.polyval(x[0], x),
        np.polyval([1, 2], x),
        np.polysub(x[0], [1]),
        np.polyder(x[0]),
        np.polymul(np.poly(x[0]), x[1]),
        np.polyint(x[0]),
        np.polyfit(x[:, 0], x[:, 1:], 1, w=unit(DATA[:, 0])),
        np.polynomial.polynomial.polyval(x, [1, 2, 3]),
    ],
    "solving": lambda x: [
        la.solve(spd(x), x[0]),
        la.inv(x[:3]),
        la.tensorinv(x[:3, None]),
        la.tensorsolve(x[:3, None], x[3][:, None]),
        la.det(x[1:]),
        la.slogdet(x[1:]).logabsdet,
        la.cholesky(spd(x) + np.tril(x[1:], -1), upper=True),
        *(la.matrix_power(x[:3] / 2 + np.eye(3), n) for n in (-2, 0, 5)),
        la.multi_dot([x, x.T, x[:, 0]]),
    ],
    "norms": lambda x: [
        *(la.norm(x, order) for order in (None, "fro", "nuc", 1, -1, 2, -2, np.inf)),
        *(la.norm(x, order, 1, True) for order in (0, 1, 3, -np.inf)),
        la.norm(cube(x)),
        la.norm(cube(x), 1, (2, 0), True),
        la.cond(spd(x)),
    ],
    "eigenvectors": lambda x: [*la.eigh(x[:3]), la.eigvalsh(cube(x)[:, 1:], "U")],
    "qr": lambda x: [*la.qr(x), *la.qr(x.T)],
    "svd": lambda x: [*la.svd(x, False), *la.svd(x.T, False), *la.svd(x[1:])],
    "least squares": lambda x: [la.pinv(x), la.pinv(x.T), *la.lstsq(x, LABELS), la.lstsq(x[:2], x[2:])[0]],
}


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, list | tuple) else [result]


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_two_derivatives(name):
    program = PROGRAMS[name]

    def scalar(x):
        results = leaves(program(x))
        elements = np.concatenate([np.ravel(y) for y in results]) + np.zeros_like(x[0, 0])
        return np.sum(np.sin(elements + np.arange(len(elements)))), results

    gradient, bent, found = P.jvp(P.grad(scalar, has_aux=True), (X,), (DIRECTION,), has_aux=True)
    for n, (ours, theirs) in enumerate(zip(found, scalar(X)[1], strict=True)):
        assert_allclose(np.asarray(ours), np.asarray(theirs), 1e-9, 1e-11, strict=True, err_msg=f"result {n}")
    above, middle, below = (scalar(X + step * DIRECTION)[0] for step in (1e-5, 0, -1e-5))
    assert np.vdot(gradient, DIRECTION) == pytest.approx((above - below) / 2e-5, rel=1e-5, abs=1e-7)
    assert np.vdot(bent, DIRECTION) == pytest.approx((above - 2 * middle + below) / 1e-10, rel=1e-3, abs=1e-2)


def test_single_precision_is_kept_where_numpy_keeps_it():
    names = [name for name in PROGRAMS if name not in ("control flow", "arrays of scalars")]

    def types(x):
        return {name: [str(np.result_type(y)) for y in leaves(PROGRAMS[name](x))] for name in names}

    x = X.astype(np.float32)
    assert P.grad(lambda x: (x.sum(), types(x)), has_aux=True)(x)[1] == types(x)
