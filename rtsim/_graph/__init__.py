"""The dataflow graph that every model lowers to."""
