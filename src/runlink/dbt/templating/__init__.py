"""A project's Jinja as its authors wrote it, before dbt compiles it."""
