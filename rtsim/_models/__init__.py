"""Immutable descriptions of models, inputs and starts. Each model lowers itself to a graph."""
