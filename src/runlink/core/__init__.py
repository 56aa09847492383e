"""Settings, dataset names, run context and the building of events."""
