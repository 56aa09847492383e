{% snapshot history %}
{{ config(unique_key='id', strategy='check', check_cols='all', target_schema='dev') }}
select id, amount from {{ ref('orders') }}
{% endsnapshot %}
