"""Exact evaluation of a model modulo primes; docs/realization.md gives the method."""
