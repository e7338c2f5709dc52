"""Studies of many models: grids, workers, and the store of results."""
