"""The commits behind each node, collected at build time, since those who ask later have no checkout."""
