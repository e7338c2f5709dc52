"""Observability, reachability and minimality (Gonzalez et al.); see docs/realization.md."""
