import plait as P


def test_a_summary_lists_layers_and_counts_shared_parameters_once(capsys):
    shared = P.layers.Dense(4, name="shared")
    P.summary(P.layers.Dense(1000)(shared(shared(P.sequence.input_variable(4, name="frames")))))
    rows = [" ".join(line.split(" test_summary.py:")[0].split()) for line in capsys.readouterr().out.splitlines()]
    assert [row for row in rows if "---" not in row] == [
        "Layer Name Output Parameters Line",
        "Input frames [#, *](4,)",
        "Dense shared [#, *](4,) 20",
        "Dense shared [#, *](4,)",
        "Dense [#, *](1000,) 5,000",
        "Total 5,020",
    ]


def test_in_a_notebook_names_stay_text_and_unsettled_counts_are_marked():
    page = P.layers.Dense(2, name="<script>")._repr_html_()
    assert "<td>&lt;script&gt;</td>" in page and "<script>" not in page and "<td>?</td>" in page
