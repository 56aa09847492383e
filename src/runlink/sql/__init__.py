"""Column lineage of SQL."""
