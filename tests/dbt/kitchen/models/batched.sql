{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='loaded_at', batch_size='day', begin='2020-01-01') }}
select loaded_at, case when amount > 0 then amount else error('no batch') end as amount from {{ ref('orders') }}
