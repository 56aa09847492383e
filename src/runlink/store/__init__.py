"""The history of events, and the lineage tables made from it."""
