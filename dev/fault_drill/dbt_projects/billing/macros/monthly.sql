{% macro monthly(amount, interval) %}
case when {{ interval }} = 'year' then {{ amount }} / 12.0 else {{ amount }} end
{% endmacro %}
