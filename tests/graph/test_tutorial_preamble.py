import pytest


def test_the_first_lines_of_cntks_tutorials_run(monkeypatch):
    import cntk.tests.test_utils

    monkeypatch.setenv("TEST_DEVICE", "cpu")
    cntk.tests.test_utils.set_device_from_pytest_env()
    assert cntk.use_default_device() == cntk.cpu()
    monkeypatch.setenv("TEST_DEVICE", "gpu")
    with pytest.raises(cntk.PlaitError, match="GPU"):
        cntk.tests.test_utils.set_device_from_pytest_env()
