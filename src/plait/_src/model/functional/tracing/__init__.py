"""Recording one call of a function as a graph, and running that graph."""
