"""The kinds of value that a graph can be evaluated over."""
