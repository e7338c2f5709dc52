"""From graphs to tapes, and the compiled kernels that run them."""
