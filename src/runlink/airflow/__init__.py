"""The Airflow provider: the only package that imports Airflow."""
