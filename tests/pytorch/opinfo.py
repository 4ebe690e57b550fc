"""Comparing cells with eager PyTorch on the samples of its own database of operators, OpInfo.

Many samples of an operator share one cell, whose input holds their tensors and whose state holds their results.
"""

import itertools
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch.utils import _pytree as pytree

from plait import PlaitError
from plait.torch import Recurrence

with warnings.catch_warnings(action="ignore"):
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

OPERATORS = {f"{info.name.replace('nn.functional', 'F')} {info.variant_test_name}".strip(): info for info in op_db}
BATCH = 3
LARGEST = 3000
"""Samples with more elements than this test PyTorch's kernels, and no convention."""
WITHOUT_TIES = re.compile(
    "topk|kthvalue|median|mode|quantile|sort|linalg|solve|svd|qr|pinv|nuc|[iy]gamma|multi.*_margin"
)
"""PyTorch chooses freely among equal elements and at singular matrices, and has no fixed value at a pole.

At the very hinge, the losses with several margins have the gradient of their decomposition, and not of their kernel.
"""
WITH_MASKED_ROWS = ("softmax", "softmin", "logsumexp", "logcumsumexp", "logaddexp", "cross_entropy", "max", "min")
_NUMBERS = itertools.count()


@dataclass(frozen=True)
class Case:
    """`function` takes the tensors, and returns a list. Those that are `batched` have a row for each sequence."""

    function: Callable
    tensors: list
    label: str
    batched: tuple = ()


def _case(operator, sample, label):
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors = [leaves[n].detach().clone(memory_format=torch.contiguous_format) for n in places]
    others = [None if n in places else leaf for n, leaf in enumerate(leaves)]
    # This removes what PyTorch leaves open, such as the signs of eigenvectors.
    determined = sample.output_process_fn_grad

    def function(*tensors):
        filled = list(others)
        for place, tensor in zip(places, tensors, strict=True):
            filled[place] = tensor
        args, kwargs = pytree.tree_unflatten(filled, structure)
        results = determined(operator(*args, **kwargs))
        return [results] if isinstance(results, torch.Tensor) else list(results)

    return Case(function, tensors, label)


def _with_floats(case, change, label):
    tensors = [change(x) if x.is_floating_point() else x for x in case.tensors]
    return replace(case, tensors=tensors, label=f"{case.label}, {label}")


def _with_masked_row(case, position):
    """Minus infinity, or False, all along every axis from the first corner."""
    x = case.tensors[position].clone()
    for axis in range(x.ndim * (x.numel() > 0)):
        x[tuple(slice(None) if n == axis else 0 for n in range(x.ndim))] = -torch.inf if x.is_floating_point() else 0
    tensors = [x if n == position else other for n, other in enumerate(case.tensors)]
    return replace(case, tensors=tensors, label=f"{case.label}, masked")


def _is_usable(case):
    """Integers pass through double precision here."""
    if not case.tensors or not all(x.layout is torch.strided and 0 < x.numel() <= LARGEST for x in case.tensors):
        return False
    return all(x.abs().max() < 2**53 for x in case.tensors if x.dtype == torch.int64)


def _evenly(items, count):
    return [items[(2 * n + 1) * len(items) // (2 * count)] for n in range(count)] if len(items) > count else items


def _results(case):
    """None if PyTorch refuses the case, or if its results are no real tensors."""
    try:
        results = case.function(*(x.clone() for x in case.tensors))
    except Exception:
        return None
    is_plain = all(isinstance(y, torch.Tensor) and y.layout is torch.strided for y in [*case.tensors, *results])
    return results if results and is_plain and not any(y.is_complex() for y in [*case.tensors, *results]) else None


def cases_of(name, count):
    """So many of an operator's samples, and some of those again: with ties, in tails, masked and in place."""
    info = OPERATORS[name]
    kinds = [x for x in (torch.float64, torch.float32, torch.int64) if x in info.supported_dtypes("cpu")]
    torch.manual_seed(0)
    samples = list(info.sample_inputs("cpu", kinds[0])) if kinds else []
    numbered = [(_case(info.op, sample, f"sample {n}"), sample) for n, sample in enumerate(samples)]
    usable = [(case, sample) for case, sample in numbered if _is_usable(case) and not sample.kwargs.get("dropout_p")]
    chosen = _evenly(usable, count)
    cases = [case for case, _ in chosen]
    some = _evenly([case for case in cases if case.tensors[0].numel() > 1], (count + 1) // 2)
    if not WITHOUT_TIES.search(name):
        cases += [_with_floats(case, lambda x: (x / x.abs().max() * 1.4).round().nan_to_num(), "tied") for case in some]
        cases += [_with_floats(case, lambda x: x * 12, "in tails") for case in some[:1]]
    if "attention" in name:
        cases += [_with_masked_row(case, 3) for case, _ in usable if len(case.tensors) == 4][:count]
    elif any(part in name for part in WITH_MASKED_ROWS):
        cases += [_with_masked_row(case, 0) for case in some]
    # Autograd does not notice a logical operator that works in place, so the result keeps its operand's gradient.
    if (in_place := info.inplace_variant) and not name.startswith("logical"):
        for case, sample in _evenly([x for x in chosen if not x[1].broadcasts_input], (count + 2) // 3):
            cases.append(_case(lambda x, *a, **k: in_place(x.clone(), *a, **k), sample, f"{case.label}, in place"))
    return [case for case in cases if _results(case)]


def along_first_axis(case):
    """The first axis of the sample is the batch, and tensors without that axis are weights. None if that fails."""
    first = case.tensors[0]
    if not first.ndim:
        return None
    rows = torch.arange(BATCH) % len(first)
    alike = tuple(x.shape[:1] == first.shape[:1] for x in case.tensors)
    of_same_rank = tuple(a and x.ndim == first.ndim for a, x in zip(alike, case.tensors, strict=True))
    only_first = tuple(n == 0 for n in range(len(alike)))
    for batched in dict.fromkeys([of_same_rank, alike, only_first]):
        tensors = [x[rows] if has_rows else x for x, has_rows in zip(case.tensors, batched, strict=True)]
        candidate = Case(case.function, tensors, f"{case.label}, along its first axis", batched)
        if (results := _results(candidate)) and all(y.shape[:1] == (BATCH,) for y in results):
            return candidate
    return None


def treats_rows_apart(case):
    tensors = [x[1:] if has_rows else x for x, has_rows in zip(case.tensors, case.batched, strict=True)]
    pairs = zip(_results(replace(case, tensors=tensors)) or (), _results(case), strict=False)
    are_equal = [a.shape == b[1:].shape and torch.allclose(a, b[1:], equal_nan=True) for a, b in pairs]
    return bool(are_equal) and all(are_equal)


def cells_of(name, count):
    """The cases of each cell. One that mixes the rows would hide whether others are found to, so it has its own."""
    cases = cases_of(name, count)
    if isinstance(OPERATORS[name], UnaryUfuncInfo | BinaryUfuncInfo):  # Element by element, a batch is no different.
        return [cases] if cases else []
    batched = list(filter(None, map(along_first_axis, cases)))
    apart = list(filter(treats_rows_apart, batched))
    # Rows that repeat would make a matrix singular, or an index ambiguous.
    batched = filter(None, [along_first_axis(case) for case in cases if case.tensors[0].shape[:1] >= (BATCH,)])
    mixing = list(itertools.filterfalse(treats_rows_apart, batched))
    cells = [cases, _evenly(apart, (count + 1) // 2), *([case] for case in _evenly(mixing, count // 4))]
    return list(filter(None, cells))


def _gradients(results, tensors):
    generator = torch.Generator().manual_seed(0)
    weights = [torch.rand(y.shape, generator=generator, dtype=torch.float64) + 0.5 for y in results]
    terms = [(y * weight).sum() for y, weight in zip(results, weights, strict=True) if y.requires_grad]
    leaves = [x for x in tensors if x.requires_grad]
    if not terms or not leaves:
        return [torch.zeros_like(x) for x in leaves]
    return torch.autograd.grad(sum(terms), leaves, retain_graph=True, materialize_grads=True)


def _with_expectations(case):
    """The case with leaves wherever PyTorch has a gradient, and its results."""
    floats = [n for n, x in enumerate(case.tensors) if x.is_floating_point()]
    choices = [floats, floats[:1] + floats[3:], floats[:2], floats[:1]]
    for wanted in choices:
        tensors = [x.clone().requires_grad_(n in wanted) for n, x in enumerate(case.tensors)]
        try:
            results = case.function(*tensors)
            _gradients(results, tensors)
        except (RuntimeError, ValueError):
            continue
        return replace(case, tensors=tensors), results
    return case, _results(case)


def _difference(found, expected, is_trusted, tolerance):
    scale = float(expected.detach().double().nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0
    is_close = torch.isclose(found.double(), expected.double(), tolerance, tolerance * max(scale, 1) / 100)
    wrong = (is_trusted & ~is_close).nonzero()
    if not len(wrong):
        return None
    place = tuple(wrong[0].tolist())
    return f"at {list(place)} is {found[place].item():.8g}, not {expected[place].item():.8g}"


def _joined(tensors, rank):
    """In one tensor, end to end after the first `rank` axes. Each tensor that enters a cell is dear to capture."""
    return torch.cat([x.reshape(*x.shape[:rank], math.prod(x.shape[rank:])).double() for x in tensors], -1)


def _parted(joined, likes, rank):
    pieces = joined.split([math.prod(shape[rank:]) for shape, _, _ in likes], -1)
    tensors = [
        x.reshape((*x.shape[:rank], *shape[rank:])).to(dtype)
        for x, (shape, dtype, _) in zip(pieces, likes, strict=True)
    ]
    return [x if varies else x.detach().clone() for x, (_, _, varies) in zip(tensors, likes, strict=True)]


def _likes(tensors):
    return [(x.shape, x.dtype, x.requires_grad) for x in tensors]


def _in_a_cell(cases, expected):
    """The results of one step. Cases without a batch lie in its first row, so the cell works on the whole batch."""
    rank = int(any(cases[0].batched))
    tensors = [x for case in cases for x in case.tensors]
    in_input = [flag for case in cases for flag in case.batched or [True] * len(case.tensors)]
    given = [x for x, flag in zip(tensors, in_input, strict=True) if flag]
    weights = [x for x, flag in zip(tensors, in_input, strict=True) if not flag]
    likes = _likes(given)

    @torch.compiler.allow_in_graph  # Following this Python code would take most of the time.
    def step(x, weights):
        parts, weights = iter(_parted(x if rank else x[0], likes, rank)), iter(weights)
        operands = iter([next(parts if flag else weights) for flag in in_input])
        results = [y for case in cases for y in case.function(*itertools.islice(operands, len(case.tensors)))]
        return _joined(results, rank).expand(x.size(0), -1)

    def cell(x, state):
        return step(x, weights)

    # Cells with one code would be versions of each other, and all the sizes that differ would become free.
    cell.__code__ = cell.__code__.replace(co_name=f"cell_{next(_NUMBERS)}")
    start = torch.zeros(BATCH, _joined(expected, rank).size(-1), dtype=torch.float64)
    _, state = Recurrence(cell)(_joined(given, rank).expand(1, BATCH, -1), start)
    return _parted(state if rank else state[0], [(y.shape, y.dtype, True) for y in expected], rank)


def faults_of(cases):
    """Where PyTorch's value is NaN, or its gradient is not finite, any result is right."""
    cases, expected = zip(*map(_with_expectations, cases), strict=True)
    remaining = iter(_in_a_cell(cases, pytree.tree_leaves(expected)))
    found = [[next(remaining) for _ in results] for results in expected]
    tensors = [x for case in cases for x in case.tensors]
    gradients = zip(*(_gradients(pytree.tree_leaves(each), tensors) for each in (found, expected)), strict=True)
    faults = []
    for case, ours, theirs in zip(cases, found, expected, strict=True):
        is_single = any(x.dtype == torch.float32 for x in [*case.tensors, *theirs])
        compared = [(f"result {n}", a, b, ~b.isnan()) for n, (a, b) in enumerate(zip(ours, theirs, strict=True))]
        for n in (n for n, x in enumerate(case.tensors) if x.requires_grad):
            a, b = next(gradients)
            compared.append((f"gradient {n}", a, b, b.isfinite()))
        for what, *pair in compared:
            if difference := _difference(*pair, tolerance=1e-3 if is_single else 1e-6):
                faults.append(f"{case.label}: {what} {difference}")
    return faults


def _verdict(cases):
    try:
        faults = faults_of(cases)
    except PlaitError as error:
        return "refused", str(error).splitlines()[:1]
    except Exception as error:
        return "crashed", [repr(error)]
    return ("wrong" if faults else "right"), faults


def verdicts(name, count):
    """For each cell: right, wrong, refused or crashed, and the details."""
    found = []
    for cases in cells_of(name, count):
        verdict = _verdict(cases)
        found.append(verdict)
        if verdict[0] == "refused" and len(cases) > 1:  # One case must not hide the others.
            found += [_verdict([case]) for case in _evenly(cases, count)]
    return found
