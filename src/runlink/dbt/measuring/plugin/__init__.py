"""On the path of the dbt that measures, so it holds nothing but the plugin."""
