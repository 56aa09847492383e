"""Questions about the history. Each answer is plain data."""
