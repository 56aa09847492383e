"""The status of datasets and their versions: checks, taint and deadlines."""
