"""Records a dbt command that a task started by itself, as under a BashOperator or Cosmos.

The task's environment makes dbt load Runlink's plugin. The plugin starts an observer, and sends it dbt's log.
"""
