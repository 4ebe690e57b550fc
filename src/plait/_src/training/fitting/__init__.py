"""Training in one call. `plait` exports `fit` and `History`."""
