import copy
import pickle

import numpy as np
import pytest

from plait._src.engine.backends.stores import Store
from plait._src.engine.runtime.program_cache import ProgramCache, outdate_programs
from plait._src.kaldi.learned import store_of


def test_reading_gives_no_way_to_write():
    with pytest.raises(ValueError, match="read-only"):
        Store.filled((2,), np.float32).read()[0] = 1


def test_a_version_is_copied_only_when_it_would_be_lost():
    store = Store.filled((), np.float32, 1)
    version = store.version()
    assert version.store is store
    store.write(2)
    assert (version.store.read(), store.read()) == (1, 2)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, 5))])
def test_a_copy_has_memory_of_its_own(duplicate):
    store = Store.filled((2,), np.int64, 1)
    duplicate(store).write(2)
    assert store.read().tolist() == [1, 1]


def test_a_learned_array_and_its_store_are_copied_as_a_pair():
    array = np.zeros(2, np.float32)
    twin, store = copy.deepcopy((array, store_of(array)))
    assert store is store_of(twin) is not store_of(array)


def test_a_cache_forgets_when_outdated_or_copied():
    cache = ProgramCache()
    first = cache.get("key", object)
    assert cache.get("key", object) is first
    assert copy.deepcopy(cache).get("key", list) == []
    outdate_programs()
    assert cache.get("key", object) is not first
