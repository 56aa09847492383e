"""What to measure in a table, the SQL that does it, and the figures that come of it."""
