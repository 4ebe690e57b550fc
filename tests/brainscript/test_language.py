import random
import re

import numpy as np
import pytest

from plait._src.base.errors import PlaitError
from plait._src.cntk.brainscript.config import ConfigError, Text
from plait._src.cntk.brainscript.language import values
from plait._src.cntk.brainscript.language.evaluator import evaluate
from plait._src.cntk.brainscript.language.parser import parse_expression
from plait._src.cntk.brainscript.library import library_scope
from plait._src.engine.ir.types import FLOAT32
from support import scripts


def value_of(text, folders=()):
    expression, scope = parse_expression(Text.of(text, "net.bs"), folders), library_scope(FLOAT32)
    return values.run(evaluate(expression, scope, ""), scope.site(expression))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*3**2", 36),
        ("-2**2", 4),
        ("1 + 2 * 3 - 4 / 8", 6.5),
        ("-7 % 4", -3),
        ("1. + .5e1 + 2E-1", 6.2),
        ("1 / 0", np.inf),
        ("1 < 2 && 2 <= 1 || !false", True),
        ("'a' + \"b#\" == 'ab#'", True),
        ("if 1 > 2 then Fail ('no') else 3 + 4", 7),
        ("1 + if false then 1 else 2 * 3", 7),
        ("{ a = b + 1 ; b = 2 ; unused = nothing (3) }.a", 3),
        ("[ a = 1 \n b = [ a = 2 \n c = a ].c + a ].b", 3),
        ("{ f (x, by = 2, y) = x * by + y ; r = f (by = 10, 1, 3) + f {1, 3} }.r", 18),
        ("{ by = 5 ; f (x, by = by + 1) = x * by ; r = f (2) }.r", 12),
        ("{ f (x, unused) = x ; r = f (1, Fail ('no')) }.r", 1),
        ("{ add (n) = x => x + n ; r = (add (1) >> (x => x * 10) >> add (2)) (4) }.r", 52),
        ("((x => x + 1) << (x => x * 10)) (4)", 41),
        ("{ fib[i:0..70] = if i < 2 then i else fib[i-1] + fib[i-2] }.fib[70]", 190392490709135),
        ("{ a[i:3..5] = i * i }.a[4]", 16),
        ("Length ((1:2):3:None:array[1..2] (i => i))", 5),
        ("Length (7) + 7[0] + Length ([| 1:2 ; 3 |]) + Length ([||])", 10),
        ("Format (Repeat (2, 1:2.5), '')", "(1 : 2.500000 : 1 : 2.500000)"),
        ("Substr ('hello', 1, -1)", "ello"),
        ("{ a = 1:2 ; b = 3:4 ; shapes = a : b ; r = shapes[1][0] * Length (shapes) }.r", 6),
        ("{ a = 1:2 ; n = 3 ; sizes = a : n ; r = sizes[1] * Length (sizes) }.r", 6),
        ("{ outer = 2 ; inner = { a = 1 } ; r = inner.outer }.r", 2),
        ("{ times[i:1..3] (x) = i * x }.times[3] (5)", 15),
        ("new NumericFunction { what = 'Floor' ; arg = 7 / 2 }", 3),
        ("{ dims = 2:3 ; shape = new TensorShape {} }.shape[1]", 3),
        ("{ z = Input (1) ; r = (z + Tanh (z)).PlusArgs[1].operation }.r", "Tanh"),
        ("Format (1/3, '.2') + Chr (65) + Substr ('hello', -3, 2) + Replace ('aba', 'a', 'cc')", "0.33Allccbcc"),
        ("Format (Mod (-7, 2) : IntDiv (-7, 2) : Sign (-3) : Min (1, 2) : Max (1, 2), 'd')", "(-1 : -3 : -1 : 1 : 2)"),
        ("Fac (4)", 24),
        ("{ a = (1:2) : a[1] * 3 : a[2] + a[0] }.a[3] + Length ({ a = 1 : a[0] }.a)", 9),
        ("{ first (a) = a[0] ; r = first (5 : nothing) + (1 : Fail ('no'))[0] }.r", 6),
        ("{ sum (a) = if Length (a) == 0 then 0 else a[0] + sum (a << 1) ; r = sum (1:2:4) }.r", 7),
        ("1 /* a \n b */ + // c \r\n 2 # d", 3),
        ("BS.Constants.IsNone (None) && !BS.Constants.IsNone (0)", True),
        ("Input (3:4).dim + Input (3:4).dims[1]", 16),
        ("{ net = { h = Tanh (Input (1)) } }.net.h.name", "net.h"),
    ],
)
def test_expressions(text, expected):
    assert value_of(text) == expected


def test_an_argument_is_evaluated_once(capsys):
    assert value_of("{ twice (x) = x + x ; r = twice (Print (2)) }.r") == 4
    assert capsys.readouterr().err == "2\n"


@pytest.mark.parametrize(
    ("text", "fragments"),
    [
        ("{ a = 1 +\n  * 2 }", ["found '*' where BrainScript needs a value", "net.bs:2:3"]),
        ("{ a = (1 ", ["the end of the text", "needs ')'"]),
        ("{ a = 'b }", ["no closing quote", "net.bs:1:7"]),
        ("{ a = 1 \n a = 2 }", ["'a' appears twice", "net.bs:2:2", "first at net.bs:1:3"]),
        ("{ hidden = 1 ; a = hiden }.a", ["unknown name 'hiden'", "net.bs:1:20", "Did you mean 'hidden'?"]),
        ("relu", ["Did you mean 'Relu'?"]),
        ("BS.Loop.Previus", ["no member 'Previus'", "Did you mean 'Previous'?"]),
        ("new ComputationNetwerk {}", ["unknown class 'ComputationNetwerk'"]),
        ("DenseLayer {3, activaton = ReLU}", ["no optional parameter 'activaton'", "Did you mean 'activation'?"]),
        ("DenseLayer {3, ReLU}", ["takes 1 positional argument (outDim), and is given 2", "passed by name"]),
        ("BS.RNNs.RecurrentGRU (1)", ["RecurrentGRU takes 2 positional arguments"]),
        ("Input (2.5)", ["'dims' of Input must be a whole number", "the number 2.5"]),
        ("Input (2, tag = 'lable')", ["'lable'", "feature, label, criterion"]),
        ("Tanh (DenseLayer {3})", ["the function DenseLayer", "applied to an input first"]),
        ("(1:2)[2]", ["no element 2", "from 0 to 1"]),
        ("if 1 then 2 else 3", ["true, false or a node", "the number 1"]),
        ("'a' * 2", ["the string 'a' and the number 2"]),
        ("{ a = b + 1 ; b = a }.a", ["'a' is defined in terms of itself", "a -> b -> a", "PastValue"]),
        ("new ComputationNode { operation = 'Tan h' }", ["no operation 'Tan h'", "Did you mean 'Tanh'?"]),
        ("new ComputationNode { operation = 'Plus' ; inputs = 1 }", ["Plus cannot take 1 inputs"]),
        ("new ComputationNode { operation = 'RowRepeat' ; inputs = 1 }", ["needs the setting 'numRepeats'"]),
        ("Shift (1)", ["Shift is not supported"]),
        (
            "{ inner (x) = Fail ('bad ' + x)\n outer () = inner ('luck')\n a = outer () }.a",
            ["bad luck", "at net.bs:1:15", "in inner, called at net.bs:2:13", "in outer, called at net.bs:3:6"],
        ),
        ("{ f (n) = f (n + 1) ; a = f (0) }.a", ["nested over 10,000 deep", "recursion of f", "(10,001 times)"]),
        ("array [0..1e12] (i => i)", ["1,000,000 elements"]),
        ("{ f (s) = if s == '' then s else f (s + s) ; a = f ('x') }.a", ["1,000,000 characters"]),
    ],
)
def test_errors_say_what_and_where(text, fragments):
    with pytest.raises(ConfigError) as caught:
        value_of(text)
    assert [fragment for fragment in fragments if fragment not in str(caught.value)] == []


def test_endless_work_is_refused(monkeypatch):
    monkeypatch.setattr(values, "MOST_STEPS", 20_000)
    with pytest.raises(ConfigError, match="takes over 20,000 steps"):
        value_of("{ f (n) = if n == 0 then 1 else f (n - 1) + f (n - 1) ; a = f (100) }.a")


def test_depth_needs_no_stack():
    assert value_of("(" * 3000 + "1" + " + 1)" * 3000) == 3001
    assert value_of("{ f (n) = if n == 0 then 0 else f (n - 1) + 1 ; a = f (3000) }.a") == 3000
    network = scripts.network_of("x = Input (1) ; y = LayerStack {1050, i => x => Negate (x)} (x)")
    assert scripts.evaluate(network, "y", x=[3]) == 3
    assert max(map(len, network.nodes)) < 300


def test_includes_paste_tokens(tmp_path):
    (tmp_path / "sum.bs").write_bytes(b"\xef\xbb\xbf1 +\r\n include 'two.bs' +")
    (tmp_path / "two.bs").write_text("2")
    assert value_of("include 'sum.bs' include 'two.bs'", [str(tmp_path)]) == 5
    assert value_of("include '..\\elsewhere\\two.bs'", [str(tmp_path)]) == 2
    (tmp_path / "two.bs").write_text("\n  include 'sum.bs'")
    with pytest.raises(ConfigError, match=r"(?s)includes itself.*two\.bs:2:11.*sum\.bs -> two\.bs -> sum\.bs"):
        value_of("include 'sum.bs'", [str(tmp_path)])
    with pytest.raises(ConfigError, match=r"no file 'three\.bs'"):
        value_of("include 'three.bs'")


def test_mangled_scripts_fail_only_with_plaits_errors():
    script = """x = Input (4:4:2) ; y = Input (3, tag = 'label') ; sizes[i:0..1] = 2 * i + 2
        c = Sequential (ConvolutionalLayer {2, (3:3), pad = true} : BatchNormalizationLayer {spatialRank = 2}
                        : MaxPoolingLayer {(2:2), stride = 2}) (x)
        h = Tanh (DenseLayer {sizes[1]} (c) + Parameter (4, 4) * PastValue (4, h))
        z = LinearLayer {3} (Splice (RowSlice (0, 2, h) : NewReshape (h, 2:2), axis = 2))
        ce = CrossEntropyWithSoftmax (y, z, tag = 'criterion')"""
    words, rng = re.findall(r"'\w*'|\w+|\.\.|\S", script), random.Random(0)
    assert scripts.network_of(" ".join(words)).criteria
    for _ in range(150):
        changed, position = list(words), rng.randrange(len(words))
        alike = [word for word in words if word[0].isdigit() == words[position][0].isdigit()]
        changed[position] = rng.choice([*alike, "0", "-1", "None", ""])
        try:
            scripts.network_of(" ".join(changed))
        except PlaitError as error:
            assert "net.bs:" in str(error)
