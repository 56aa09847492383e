"""Which data was wrong when: where it went bad, and what was built from it."""
