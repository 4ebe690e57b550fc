"""Not Plait's tests: the one helper that CNTK's tutorials import from `cntk.tests`."""
