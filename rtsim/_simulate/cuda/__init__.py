"""The jobs of the verbs, cut into pieces for a GPU."""
