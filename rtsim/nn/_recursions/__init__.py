"""From a torch step to a recursion in the kernels, and from its gradient back to torch."""
