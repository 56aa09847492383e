"""The rows and statements that the graph's edges are made from."""
