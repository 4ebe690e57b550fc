"""The outer language."""

import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait._src.cntk.brainscript.config import ConfigError, Value, load, parse, unread_keys


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_keys_ignore_case_and_are_inherited():
    root = parse("size=1; train=[SIZE=3; sgd={rate=0.5}]; bare")
    sgd = root.block("Train").block("SGD")
    assert (sgd.integer("size"), sgd.real("RATE"), sgd.flag("bare")) == (3, 0.5, True)
    assert sgd.integer("size", 7, inherit=False) == 7


def test_a_shared_block_sees_the_keys_of_whichever_block_uses_it():
    root = parse("path=top; SGD=[n=2; inner=[m=3]]; a=[path=first]; b=[path=second]; c=[n=4]")
    shared = [root.block(command).block("SGD") for command in "abc"]
    assert [sgd.text("path") for sgd in shared] == ["first", "second", "top"]
    assert [sgd.block("inner").text("path") for sgd in shared] == ["first", "second", "top"]
    assert (shared[2].integer("n"), shared[2].path) == (2, "SGD")


def test_a_key_of_a_shared_block_is_read_if_any_user_reads_it():
    root = parse("SGD=[n=1; m=2; odd=3]; a=[action=x]; b=[action=x]", "f")
    first, second = root.block("a"), root.block("b")
    first.find("action"), first.block("SGD").find("n"), first.block("SGD").find("m")
    second.find("action"), second.block("SGD").find("n")
    assert unread_keys(root, second) == ["f:1:16: SGD.odd has no effect. It is not a key of this block."]


def as_dictionary(block):
    values = {name: block.value(name) for name in block.names()}
    return {name: as_dictionary(value.block()) if value.is_block else value.text() for name, value in values.items()}


@pytest.mark.parametrize(
    "typed",
    [
        "a=1; b=[c=2; d=x]",
        "a=1, b=[c=2, d=x]",
        "a=1,\r\nb=[c=2,\r\nd=x,],",
        ";;a=1;;b=[;c=2;;d=x]",
        "a=1; b=(c=2; d=x)",
        'a=1; b="c=2; d=x"',
        'a=1; b="[c=2; d=x]"',
        "a=1; b=[|c=2|d=x]",
        "a=1; b[c=2; d=x]",
        'a"1"; b {c=2; d "x"}',
        "b=[c=2; d=x] a=1",
        "[a=1; b=[c=2; d=x]]",
        "(a=1) {b=[[c=2] [d=x]]}",
        'a=1; b=[c=2]; b="[d=x]"',
        "a=1; b=[c=2; d=x]\n//b=[\n c=3\n]",
        "a=1; b=[c=2;//e=[\n c=3\n]\nd=x]",
        "a=1\nb=[\u00a0c=2\nd=x]",
    ],
)
def test_every_separator_and_form_of_assignment(typed):
    assert as_dictionary(parse(typed)) == {"a": "1", "b": {"c": "2", "d": "x"}}


@pytest.mark.parametrize("value", [",", "0,5", "one,two.txt", "$5", "x#y"])
def test_values_that_stay_whole(value):
    assert as_dictionary(parse(f"a={value}\nb=1")) == {"a": value, "b": "1"}


def test_quotes_hold_separators_and_comment_marks():
    assert parse('a="x #y, b=1; z" # a comment').text("a") == "x #y, b=1; z"


def test_a_variable_without_its_closing_mark_stays_text():
    with pytest.warns(UserWarning, match=r"f:1:8: \$b lacks its closing"):
        assert parse("b=1; a=$b/c", "f").text("a") == "$b/c"


def test_stray_marks_are_passed_over_with_a_warning():
    root = parse("a=[n=1]\n]\n=======\nb=2", "f")
    assert (root.block("a").integer("n"), root.integer("b")) == (1, 2)
    assert unread_keys(root, root) == [
        "f:2:1: ] has no effect. It is not a setting.",
        "f:3:1: ======= has no effect. It is not a setting.",
    ]


def test_default_hides_an_outer_value():
    assert parse("n=1; a=[n=default]").block("a").integer("n", 5) == 5


def test_square_brackets_merge_and_braces_replace():
    root = parse("a={x=1; b=[y=2; z=3]}; a=[b=[z=4]]; c=[x=1]; c={y=2}; d=[x=1]; d=[y=2]; e=[f=$d$]")
    assert [root.block("a").block("b").integer(key) for key in "xyz"] == [1, 2, 4]
    assert root.block("c").names() == ["y"]
    assert root.block("e").block("f").names() == ["x", "y"]


def test_variables_are_late_and_recursive():
    root = parse('a=[n=$n$; path="$dir$/m $ 5$"]; dir="$Root$/out"; n=1; root=.; n=2')
    assert (root.block("a").integer("n"), root.block("a").text("path")) == (2, "./out/m $ 5$")


@pytest.mark.parametrize(
    ("typed", "items"),
    [
        ("144:288*2:576", ["144", "288", "288", "576"]),
        ('"a : b"', ["a", "b"]),
        ("(;a:b;c)", ["a:b", "c"]),
        ("(-1:.5)", ["-1", ".5"]),
        ('"c:/x":"y"', ["c:/x", "y"]),
        ("(\n a :\n b\n)", ["a", "b"]),
        ("(a, b:c)", ["a", "b", "c"]),
        ("[a:b]", ["a", "b"]),
        ('"a,b"', ["a", "b"]),
    ],
)
def test_arrays(typed, items):
    assert parse(f"a={typed}").array("a", Value.text) == items


def test_schedules_and_lists_of_blocks():
    root = parse("s=1*2:5; list=({n=1}:{n=2}); one={n=3}; side={a=[n=1] b=[n=2]}")
    assert [root.schedule("s", Value.integer)[epoch] for epoch in range(5)] == [1, 1, 5, 5, 5]
    assert [block.integer("n") for block in root.blocks("list") + root.blocks("one")] == [1, 2, 3]
    for typed in ("[{n=1}:{n=2}]", "({n=1}, {n=2})", "(\n[n=1]\n[n=2]\n)", "([n=1] [n=2])"):
        assert [block.integer("n") for block in parse(f"list={typed}").blocks("list")] == [1, 2]
    assert [block.name for block in root.block("side").sub_blocks()] == ["a", "b"]


def test_numbers_as_typed():
    root = parse('a=1#INF; b=+1E3 # a comment\n// another\nc=".5"; d=2.0; e=18446744073709551615; f=-1.#INF')
    assert [root.real(key) for key in "acf"] == [math.inf, 0.5, -math.inf]
    assert [root.integer(key) for key in "bde"] == [1000, 2, 2**64 - 1]


@pytest.mark.parametrize("typed", ["1,5", "1_0", "nan", "0x1", "", "1.5", "1e999", "9" * 5000])
def test_wrong_whole_numbers(typed):
    with pytest.raises(ConfigError, match=r"n is .*, but it must be a whole number"):
        parse(f"n={typed}").integer("n")


def test_an_error_names_the_key_the_value_what_is_accepted_and_where_it_was_typed():
    root = parse('train=[\n  reader=[ skip = "$how$" ]\n]\n\thow = maybe', "a.cntk")
    with pytest.raises(ConfigError) as caught:
        root.block("train").block("reader").flag("skip")
    for part in (
        "train.reader.skip is 'maybe'",
        "a.cntk:4:8",
        "a.cntk:2:12",
        "true, t or 1",
        "boolean argument expected",
    ):
        assert part in str(caught.value)


def test_substituted_text_maps_back_to_its_sources():
    text = parse("n=512\nnet={\n  a = $n$ + b\n}", "f").value("net").source()
    assert [str(text.position(text.string.index(part))) for part in ("a", "12", "b")] == ["f:3:3", "f:1:4", "f:3:13"]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("a=$b$; b=$a$", "a -> b -> a"),
        ("a=$dri$; dir=1", r"\$dri\$ is not defined"),
        ("a=$b$; b=[\n]", "spans several lines"),
        ("a=train,test; test=[n=1]", "test stands alone here"),
        ("a=[b=(1]", r"found '\]' where '\)'"),
        ("a=[b=1", "never closed"),
        ('a="x', "quote is never closed"),
        ("a=1]", "closes nothing"),
        ("=1", "no key"),
        ("a=" + "[" * 10**5, "nest more than"),
        ("a=1*999999999", "at most 100000 items"),
        ("a=$v0$\n" + "".join(f"v{n}=$v{n + 1}$$v{n + 1}$\n" for n in range(60)) + "v60=" + "x" * 1000, "expand to"),
        ("a=$v0$\n" + "".join(f"v{n}=$v{n + 1}$\n" for n in range(2000)), "more than 100 deep"),
    ],
    ids=lambda typed: typed[:20],
)
def test_refusals(typed, message):
    with pytest.raises(ConfigError, match=message):
        parse(typed).value("a").items()


def test_layers_includes_and_files_as_saved_on_windows():
    Path("work").mkdir()
    Path("work/once.cntk").write_text("n=1")
    Path("work/a.cntk").write_bytes(b"\xef\xbb\xbfinclude=once.cntk\r\nn=2\r\n\r\nt=[\r\n\tk=a\t# caf\xe9\r\n]\r\nm=1")
    Path("work/b.cntk").write_text("include=once.cntk\nm=2\nearly=2")
    root = load(["currentDirectory=work", "early=1", "configFile=a.cntk+b.cntk", "t=[j=$m$]"]).root
    assert [root.block("t").text(key) for key in ("n", "k", "j", "early")] == ["2", "a", "2", "2"]


def test_a_file_is_included_once_and_from_the_last_current_directory():
    Path("work/parts").mkdir(parents=True)
    Path("work/a").write_text("n=1\ninclude=parts\\b\nfolder=$currentDirectory$")
    Path("work/parts/b").write_text("n=2\ninclude=a")
    root = load(["configFile=work/a", "currentDirectory=work"]).root
    assert (root.integer("n"), root.text("folder")) == (2, "work")


def test_faults_of_files():
    Path("a").write_text("\ninclude=b")
    Path("c").write_text("n=1")
    Path("wide").write_text("n=1", encoding="utf-16")
    faults = {"a": "cannot read(.|\n)*at a:2:9", "c+./c": "named twice", "d": "cannot read", "wide": "UTF-16"}
    for files, message in faults.items():
        with pytest.raises(ConfigError, match=message):
            load([f"configFile={files}"])


def test_unread_keys():
    Path("a").write_text("dim=1; unused=2; mdoelPath=m; t=[maxEpocs=$dim$; odd=1; size=2; hint=3]; other=[x=1]")
    root = load(["configFile=a", "size=3"]).root
    block = root.block("t")
    block.find("maxEpochs"), block.find("modelPath"), block.find("size"), block.ignore("hint")
    assert unread_keys(root, block) == [
        "a:1:18: mdoelPath has no effect. Did you mean modelPath?",
        "command-line argument 2, column 1: size has no effect. The block t sets its own; write t=[size=...].",
        "a:1:34: t.maxEpocs has no effect. Did you mean maxEpochs?",
        "a:1:50: t.odd has no effect. It is not a key of this block.",
    ]
    assert unread_keys(root, root) == []


def read_everything(block):
    for name in block.names():
        if value := block.find(name):
            read_everything(value.block()) if value.is_block else [item.real() for item in value.items()]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from([*'ab1=;,:*[]{}()"#$ \n|', "a=", "b=[", "$a$", "//"])).map("".join))
def test_any_text_is_read_or_refused_with_a_position(typed):
    try:
        read_everything(parse(typed))
    except ConfigError as error:
        assert 1 <= error.position.line <= typed.count("\n") + 1
