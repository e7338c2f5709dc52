"""From a graph to CUDA text, and from that to kernels on a card."""
