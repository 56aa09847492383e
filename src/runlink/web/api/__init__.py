"""The routes of OpenLineage's API, and Runlink's own."""
