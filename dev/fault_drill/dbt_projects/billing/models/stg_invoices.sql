{{ config(materialized='view') }}
select
    invoice_id,
    account_id,
    cast(issued_at as date) as issued_on,
    currency,
    status,
    subtotal_cents / 100.0 as amount
from {{ source('raw', 'invoices') }}
