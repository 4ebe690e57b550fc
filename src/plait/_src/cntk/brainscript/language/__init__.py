"""BrainScript proper: its grammar and its lazy evaluator. It knows nothing of graphs."""
