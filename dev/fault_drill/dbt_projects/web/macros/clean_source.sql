{% macro clean_source(column) %}coalesce(lower({{ column }}), 'direct'){% endmacro %}
