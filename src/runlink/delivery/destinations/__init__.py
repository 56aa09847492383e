"""The places that events are delivered to. Each module imports its own client, so load only the one in use."""
