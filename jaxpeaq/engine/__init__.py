"""Chunked evaluation of the analysis over a pair of arrays, inside the graph or from a Python loop."""
