{% snapshot subscription_history %}
{{ config(unique_key='subscription_id', strategy='check', check_cols=['status', 'seats', 'plan_id']) }}
select * from {{ source('raw', 'subscriptions') }}
{% endsnapshot %}
