"""One snapshot of history, its graph, the traversal of that graph, and finding names."""
