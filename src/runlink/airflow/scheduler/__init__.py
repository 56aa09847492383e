"""Code that runs in the scheduler, or in the process beside it."""
