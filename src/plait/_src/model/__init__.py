"""Networks as users write them: graphs, operations, layers, and what is done with a finished one."""
