"""The answers that only the pages use."""
