"""The stochastic stability of deep Markov models (Drgoňa et al.)."""
