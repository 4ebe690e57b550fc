"""Training as the `SGD` block describes it."""
