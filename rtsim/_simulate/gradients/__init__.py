"""Paths and their exact gradients, by reverse mode in the kernels."""
