{{ config(alias='fct_orders') }}
select * from {{ ref('fleeting') }}
