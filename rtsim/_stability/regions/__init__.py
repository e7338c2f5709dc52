"""Where a model without its noise settles, from which starts, and how far its output goes."""
