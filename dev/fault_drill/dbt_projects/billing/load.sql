-- Software sold to businesses by the seat. Few sign up at weekends; invoices are paid days after they are issued.
create or replace table raw.plans as
from (values (1, 'starter', 'month', 1200), (2, 'team', 'month', 2500), (3, 'business', 'month', 4000),
    (4, 'team annual', 'year', 25000)) t(plan_id, plan_name, billing_interval, seat_price_cents);

create or replace temp table signups as
select id, happened_at from arrivals(45, 0.35, map {date '2026-09-07': 0.3})
union all select -i, first_day() - to_minutes(i * 130) from range(1, 4000) t(i);

create or replace table raw.accounts as
select id as account_id, pick(id, 'currency', ['USD', 'USD', 'USD', 'EUR', 'EUR', 'SEK']) as currency,
    case when rnd(id, 'kind') < 0.08 then 'internal' when rnd(id, 'kind') < 0.2 then 'partner' else 'direct' end as kind,
    happened_at as created_at
from signups;

create or replace table raw.subscriptions as
select id as subscription_id, id as account_id, pick(id, 'plan', [1, 1, 1, 2, 2, 2, 3, 3, 4]) as plan_id,
    (1 + 14 * pow(rnd(id, 'seats'), 2))::int as seats, pick(id, 'coupon', [null, null, null, 20, 30]) as coupon_pct,
    happened_at as started_at,
    list_filter([happened_at + to_hours((300 + 26000 * rnd(id, 'life'))::int)], lambda t: t < loaded_at())[1] as cancelled_at,
    if(cancelled_at is null, 'active', 'cancelled') as status
from signups;

create or replace temp table bills as
select subscription_id * 100 + sign(subscription_id) * cycle as id, subscription_id, account_id, currency,
    started_at + to_days(cycle::int * if(billing_interval = 'year', 365, 30)) as issued_at,
    (seats * seat_price_cents * (1 - coalesce(coupon_pct, 0) / 100) * if(currency = 'SEK', 10, 1))::bigint as cents,
    issued_at + to_minutes((5 + 7000 * pow(rnd(id, 'delay'), 4))::int) as tried_at, rnd(id, 'fail') < 0.13 as declined
from raw.subscriptions join raw.plans using (plan_id) join raw.accounts using (account_id), range(16) t(cycle)
where issued_at between first_day() - interval 10 day and coalesce(cancelled_at, loaded_at());

create or replace table raw.payments as
select id * 10 + attempt as payment_id, id as invoice_id, tried_at + to_days(3 * attempt::int) as attempted_at,
    if(declined and attempt = 0, 'failed', 'succeeded') as outcome, cents as amount_cents, currency,
    pick(id, 'method', ['card', 'card', 'card', 'sepa', 'ach']) as method,
    attempted_at + to_minutes(if(rnd(id, 'late') < 0.03, 1800, 5)) as _loaded_at
from bills, range(2) t(attempt)
where (attempt = 0 or declined and rnd(id, 'retry') < 0.7) and _loaded_at <= loaded_at();

create or replace table raw.invoices as
select id as invoice_id, subscription_id, account_id, issued_at, currency, cents as subtotal_cents,
    (cents * if(currency = 'USD', 0.07, 0.22))::bigint as tax_cents,
    case when id in (select invoice_id from raw.payments where outcome = 'succeeded') then 'paid'
        when issued_at + interval 12 day < loaded_at() then 'void' else 'open' end as status
from bills;
