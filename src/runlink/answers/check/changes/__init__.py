"""What differs between two versions of a dbt project, column by column."""
