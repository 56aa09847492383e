{% snapshot campaign_history %}
{{ config(unique_key='campaign_id', strategy='check', check_cols='all') }}
select * from {{ source('raw', 'campaigns') }}
{% endsnapshot %}
