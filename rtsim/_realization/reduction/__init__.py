"""Smaller models with the same outputs, or nearly the same; see docs/reduction.md."""
