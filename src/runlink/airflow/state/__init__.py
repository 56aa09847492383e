"""What tasks, the scheduler and the API server share."""
