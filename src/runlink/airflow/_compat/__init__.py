"""Every use of a private name of Airflow or of its providers."""
