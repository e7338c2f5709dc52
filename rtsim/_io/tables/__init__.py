"""Read columns of tables: text, DataFrames and array files."""
