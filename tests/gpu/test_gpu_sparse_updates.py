import pytest

import plait as P
from support import lookups


@pytest.mark.parametrize("make", [lookups.bags, lookups.transposed, lookups.tied])
def test_a_card_updates_only_the_rows_that_were_looked_up(make, backend, monkeypatch):
    lookups.check_against_dense(make, lambda parameters: P.adagrad(parameters, 0.1), monkeypatch)
