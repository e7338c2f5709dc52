"""Trace another framework's computation into a graph, and tell which kind of model it is."""
