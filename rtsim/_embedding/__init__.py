"""Embed networks in polynomial systems (Gonzalez et al., Theorem 2.3), and check the result."""
