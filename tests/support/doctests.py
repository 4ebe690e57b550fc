"""Running the `>>>` examples of a text."""

import doctest


def check_examples(text, names, title, flags=0):
    """`names` are those that the examples may use without importing them. Returns the source of each."""
    test = doctest.DocTestParser().get_doctest(text, names, title, title, 0)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=flags)
    assert runner.run(test, out=report.append).failed == 0, "".join(report)
    return [example.source for example in test.examples]
