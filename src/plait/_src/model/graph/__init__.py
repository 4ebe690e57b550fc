"""Variables, functions and their evaluation. The conventions inherited from CNTK stop here and in `ops`."""
