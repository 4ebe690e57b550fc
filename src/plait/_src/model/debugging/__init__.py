"""Looking into a model: its graph, its values, and where its time goes."""
