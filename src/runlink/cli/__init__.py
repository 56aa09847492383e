"""The runlink command."""
