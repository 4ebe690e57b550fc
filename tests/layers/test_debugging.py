import io
import pstats

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait as P
from plait import debugging
from plait import layers as L

ONES = np.ones((1, 2), "f")


def small_model():
    x = P.input_variable(2, name="x")
    return P.tanh(L.Dense(3, init=0.25, name="hidden")(x), name="squashed")


def debug(model, *commands, **options):
    transcript = io.StringIO()
    return debugging.debug_model(model, io.StringIO("\n".join(commands)), transcript, **options), transcript


@pytest.mark.parametrize("command", ["n", "u hidden", "u lambda value, node: np.shape(value)[-1] == 3"])
def test_debugger_stops_where_told_and_prints_the_value(command):
    debugged, transcript = debug(small_model(), command, "p", "c")
    assert_allclose(debugged(ONES), np.tanh([[0.5] * 3]), rtol=1e-6)
    assert "Value of shape (1, 3):\n[[0.5 0.5 0.5]]" in transcript.getvalue()


def test_debugger_shows_gradients_and_leaves_them_unchanged():
    model = small_model()
    debugged, transcript = debug(model, "u b", "p", "n 5")
    feed = {model.arguments[0]: ONES}
    assert_allclose(debugged.grad(feed, [model.hidden.W]), model.grad(feed, [model.hidden.W]), rtol=1e-6)
    assert "Gradient of shape (1, 3):\n[[1. 1. 1.]]" in transcript.getvalue()


def test_debugger_answers_nonsense_and_quits():
    codes = []
    debugged, transcript = debug(small_model(), "help", "u nowhere", "u lambda:", "q", exit_func=codes.append)
    debugged(ONES)
    assert codes == [0]
    assert all(words in transcript.getvalue() for words in ("n [COUNT]", "no value named 'nowhere'", "not a lambda"))


def test_debugger_follows_a_recurrence():
    debugged, _ = debug(L.Recurrence(P.plus)(P.sequence.input_variable(2)), "c")
    assert debugged([np.ones((3, 2), "f")])[0][:, 0].tolist() == [1, 2, 3]


def test_dumps_open_blocks(capsys):
    debugging.dump_signature(small_model(), "model")
    assert capsys.readouterr().out.startswith("model: ")
    debugging.dump_function(small_model())
    kinds = [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]]
    assert sorted(kinds) == ["Dense", "Input", "Parameter", "Parameter", "Plus", "Tanh", "Times"]


def test_profiler_records_only_while_enabled(tmp_path):
    def recorded():
        pass

    def ignored():
        pass

    debugging.start_profiler(tmp_path / "profile")
    ignored()
    debugging.enable_profiler()
    recorded()
    debugging.disable_profiler()
    ignored()
    debugging.stop_profiler()
    detail, summary = sorted((tmp_path / "profile").iterdir())
    names = pstats.Stats(str(detail)).get_stats_profile().func_profiles
    assert ("recorded" in names, "ignored" in names, "recorded" in summary.read_text()) == (True, False, True)


def test_force_deterministic_fixes_the_seed():
    try:
        debugging.force_deterministic(7)
        first, second = (L.Dense(3)(P.input_variable(2)).W.value for _ in range(2))
    finally:
        P.cntk_py.reset_random_seed(0)
    assert first.tolist() == second.tolist()


def test_hints_change_nothing_and_node_timing_warns():
    before = small_model()(ONES)
    debugging.set_checked_mode(True)
    debugging.set_computation_network_trace_level(1)
    debugging.set_node_timing(False)
    assert small_model()(ONES).tolist() == before.tolist()
    with pytest.warns(RuntimeWarning, match="set_node_timing"):
        debugging.set_node_timing(True)


def test_legacy_model_loads_again(tmp_path):
    debugging.save_as_legacy_model(small_model(), tmp_path / "old.dnn")
    assert_allclose(P.load_model(tmp_path / "old.dnn")(ONES).ravel(), np.tanh([0.5] * 3), rtol=1e-6)


def test_searches():
    model = small_model()
    assert [x.name for x in P.logging.get_node_outputs(model)] == ["squashed", "hidden"]
    assert len(P.logging.get_node_outputs(model, depth=-1)) == 4
    (hidden,) = P.logging.find_all_with_name(model, "hidden")
    assert P.logging.find_by_uid(model, hidden.uid).name == P.logging.find_by_name(model, "hidden").name
    assert [x.name for x in P.logging.depth_first_search(model, lambda x: isinstance(x, P.Parameter))] == ["W", "b"]


def test_plot_keeps_names_as_text(tmp_path):
    name = '<b>"]; extra -> node [label="\\N &lt; \\'
    text = P.logging.plot(P.tanh(P.input_variable(2, name=name)) + 1, tmp_path / "model.dot")
    assert [line.partition("(")[0] for line in text.split("\n\n")] == ["Tanh", "Plus"]
    source = (tmp_path / "model.dot").read_text()
    assert source.count("\tn") - source.count("\tnode") == 4 + 4  # Four vertices and four edges.
    assert r'label="Input\n<b>\"]; extra -> node [label=\"\\N &amp;lt; \\"' in source
    with pytest.raises(ValueError, match="svg"):
        P.logging.plot(small_model(), tmp_path / "model.txt")
