-- A site's event tracker, which delivers some events twice, and the daily cost of its advertising.
create or replace table raw.campaigns as
select i as campaign_id, ['google', 'facebook', 'bing'][1 + i % 3] as network, i % 4 = 0 as is_brand,
    100 + 20 * i as daily_budget
from range(1, 13) t(i);

create or replace table raw.ad_spend as
select day::date as spend_date, campaign_id,
    (daily_budget * (0.7 + 0.3 * rnd(n * 100 + campaign_id, 'spend')) * if(isodow(day) > 5, 0.75, 1) * 1e6)::bigint as cost_micros,
    (cost_micros / 1e7 * (0.8 + 0.4 * rnd(n * 100 + campaign_id, 'clicks')))::int as clicks
from days(), raw.campaigns where day < loaded_at()::date;

create or replace table raw.events as
with steps as (
    select id, id * 10 + step as event_id, step, arrived_at - happened_at as delay,
        happened_at + to_seconds(step * (30 + 900 * pow(rnd(id, 'pace'), 2))::int) as event_at
    from arrivals(450, 0.65, map {date '2026-09-07': 0.55}), range(5) t(step)
    where rnd(id, 'depth') < [1, 0.6, 0.4, 0.25, 0.14][step + 1]
)
select event_id, 'v' || floor(9000 * rnd(id, 'visitor'))::int as visitor_id, event_at,
    ['page_view', 'page_view', 'view_pricing', 'sign_up', 'purchase'][step + 1] as event_name,
    pick(id, 'agent', ['Chrome', 'Chrome', 'Chrome', 'Chrome', 'Safari', 'Safari', 'Firefox', 'iOS app', 'Googlebot', 'Pingdom']) as user_agent,
    pick(id, 'source', ['google', 'google', 'Google', 'facebook', 'bing', 'newsletter', null, null]) as utm_source,
    if(step = 4, round(40 + 120 * rnd(id, 'value'), 2), null) as order_value,
    event_at + delay + to_seconds(20 * copy) as received_at
from steps, range(2) t(copy)
where (copy = 0 or rnd(event_id, 'twice') < 0.09) and received_at <= loaded_at();
