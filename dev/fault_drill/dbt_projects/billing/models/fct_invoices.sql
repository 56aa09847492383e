select
    i.invoice_id,
    i.issued_on,
    i.status,
    i.amount * r.to_usd as amount_usd
from {{ ref('stg_invoices') }} i
join {{ ref('dim_accounts') }} a on a.account_id = i.account_id
left join {{ ref('budget_rates') }} r on r.currency = i.currency
where i.status <> 'void'
