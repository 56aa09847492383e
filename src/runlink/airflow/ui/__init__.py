"""Code that runs in Airflow's API server."""
