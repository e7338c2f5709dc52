"""Model files, tables and torch modules."""
