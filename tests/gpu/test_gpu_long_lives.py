"""A card's code and memory go with the models that used them."""

import gc

import plait as P
from plait._src.engine.backends.scratch import SMALL
from plait._src.engine.runtime.devices import card_of


def test_a_dropped_models_code_and_arena_go_at_the_next_call(emulator, monkeypatch):
    device = P.gpu(0)
    loaded_before = len(emulator._modules)
    regions_before = set(emulator._regions)
    card = card_of(device)
    borrow = card.arenas.borrow
    kept, dropped = P.input_variable(1) * 2, P.input_variable(1) * 3
    assert kept.eval([1.0], device=device) == 2
    with monkeypatch.context() as patch:  # A call that really needs so much would take the emulator long.
        patch.setattr(card.arenas, "borrow", lambda size, borrower: borrow(size + 8 * SMALL, borrower))
        assert dropped.eval([1.0], device=device) == 3
    del dropped
    gc.collect()
    assert kept.eval([2.0], device=device) == 4
    assert [module is not None for module in emulator._modules[loaded_before:]] == [True, False]
    assert all(end - start < SMALL for start, end, _ in set(emulator._regions) - regions_before)
    assert emulator.counts["emptied pools"] == 2
