from dev.fault_drill.cases import Case, Commit, asked_after, data_fault, edit, file_fault, model_fault, only_commit

# fmt: off
CASES = (
    model_fault("shop", "vat-added-on", "fct_orders", "Apply VAT as the tax team does",
                "/ (1 + c.vat_rate)", "* (1 + c.vat_rate)"),
    model_fault("shop", "one-line-per-order", "stg_order_items", "Guard against repeated loads", "'order_items') }}",
                "'order_items') }}\nqualify row_number() over (partition by order_id order by item_id) = 1"),
    only_commit(model_fault("shop", "order-value-per-unit", "daily_revenue", "Weight order value by basket size",
                            "avg(net_usd)", "avg(net_usd / units)")),
    file_fault("shop", "snapshot-in-dollars", "product_history",
               Commit("Keep product costs in dollars", "snapshots/product_history.sql",
                      "select *", "select * replace (cost_cents // 100 as cost_cents)")),
    model_fault("shop", "older-customers-dropped", "dim_customers", "Limit customers to this financial year",
                "is_test\n", "is_test\n    and c.signed_up_at >= date '2026-08-01'\n"),
    data_fault("shop", "rates-table-overwritten", "fx_rates", "delete from raw.fx_rates where rate_date < today()"),
    data_fault("shop", "day-and-month-swapped", "orders",
               "update raw.orders set ordered_at = strptime(strftime(ordered_at, '%Y-%d-%m %T'), '%Y-%m-%d %T') "
               "where channel in ('android', 'marketplace') and _loaded_at > last_load()"),
    asked_after(1, data_fault("shop", "line-total-as-price", "order_items",
                              "update raw.order_items set unit_price_cents = unit_price_cents * quantity "
                              "where order_id in (select order_id from raw.orders where _loaded_at > last_load())")),
    data_fault("shop", "country-defaulted", "customers", "update raw.customers set country = 'US'"),
    data_fault("shop", "load-test-in-production", "orders",
               "insert into raw.orders select 9000000 + i, (select min(customer_id) from raw.customers "
               "where not is_test), today() - interval 9 hour + to_seconds(i), 'placed', 'USD', 'web', 0, "
               "today() - interval 8 hour from range(140) t(i)"),
    Case("shop", "statuses-as-a-list", commits=(
        Commit("List the lost statuses", "dbt_project.yml", "  lookback_days",
               "  lost: [cancelled, returned]\n  lookback_days"),
        edit("daily_revenue", "Read the list of lost statuses",
             "{{ var('lost_statuses') }}", "'{{ var(\"lost\") | join(\"', '\") }}'"))),
    Case("shop", "toys-cost-more",
         sql="update raw.order_items set unit_price_cents = unit_price_cents * 1.05 "
             "where product_id in (select product_id from raw.products where category = 'toys') "
             "and order_id in (select order_id from raw.orders where ordered_at > last_load())"),

    model_fault("billing", "open-end-as-far-date", "stg_subscriptions", "Avoid nulls in date ranges",
                "cast(cancelled_at as date)", "coalesce(cast(cancelled_at as date), date '9999-12-31')"),
    model_fault("billing", "accounts-join-loosened", "fct_invoices", "Keep invoices whose account is late",
                "\njoin {{ ref('dim_accounts') }}", "\nleft join {{ ref('dim_accounts') }}"),
    asked_after(1, model_fault("billing", "rate-inside-the-divisor", "fct_payments", "Bracket the conversion",
                               "/ 100.0 * r.to_usd", "/ (100.0 * r.to_usd)")),
    file_fault("billing", "macro-branches-swapped", "subscription_mrr",
               Commit("Put the common interval first", "macros/monthly.sql", "= 'year'", "= 'month'")),
    model_fault("billing", "arr-from-an-average", "plan_summary", "Derive ARR from the seats",
                "sum(mrr) * 12", "avg(mrr) * sum(seats) * 12"),
    data_fault("billing", "bank-debits-settled", "payments",
               "update raw.payments set outcome = 'settled' "
               "where outcome = 'succeeded' and method <> 'card' and _loaded_at > last_load()"),
    data_fault("billing", "migration-resets-start", "subscriptions",
               "update raw.subscriptions set started_at = today() - interval 5 hour "
               "where plan_id = 2 and status = 'active'"),
    data_fault("billing", "annual-price-per-month", "plans",
               "update raw.plans set seat_price_cents = seat_price_cents // 12 where billing_interval = 'year'"),
    data_fault("billing", "dunning-voids-too-much", "invoices",
               "update raw.invoices set status = 'void' where currency = 'EUR' and issued_at > today() - 10"),
    data_fault("billing", "kinds-in-capitals", "accounts", "update raw.accounts set kind = upper(kind)"),
    Case("billing", "calendar-extracted", commits=(
        edit("report_calendar", "Add a calendar", "",
             "select current_date - cast(n as int) as day from range({{ var('report_days') }}) t(n)\n"),
        edit("mrr_daily", "Use the shared calendar",
             "select current_date - cast(n as int) as day from range({{ var('report_days') }}) t(n)",
             "select day from {{ ref('report_calendar') }}"))),
    Case("billing", "a-few-more-leave",
         sql="update raw.subscriptions set status = 'cancelled', cancelled_at = today() - interval 6 hour "
             "where status = 'active' and started_at < today() - 30 and rnd(subscription_id, 'leave') < 0.001"),

    model_fault("web", "rank-keeps-ties", "stg_events", "Keep the earliest of each event",
                "row_number() over (partition by event_id order by received_at)",
                "rank() over (partition by event_id order by event_at)"),
    model_fault("web", "booleans-counted", "marketing_daily", "Drop the filter clause for portability",
                "count(*) filter (where s.signed_up)", "count(s.signed_up)"),
    only_commit(model_fault("web", "ten-million-micros", "stg_ad_spend", "Write the power of ten", "1e6", "10e6")),
    file_fault("web", "space-after-a-bot", "bots",
               Commit("Paste the crawlers from the wiki", "seeds/bots.csv", "Googlebot\n", "Googlebot \nBingbot\n")),
    model_fault("web", "gaps-across-visitors", "sessions", "Simplify the window",
                "lag(event_at) over (partition by visitor_id order", "lag(event_at) over (order"),
    data_fault("web", "visitor-undefined", "events",
               "update raw.events set visitor_id = 'undefined' "
               "where user_agent in ('Safari', 'iOS app') and received_at > last_load()"),
    data_fault("web", "cart-value-on-pricing", "events",
               "update raw.events set order_value = round(40 + 120 * rnd(event_id, 'cart'), 2) "
               "where event_name = 'view_pricing' and received_at > last_load()"),
    data_fault("web", "spend-pulled-at-noon", "ad_spend",
               "update raw.ad_spend set cost_micros = cost_micros * 0.4, clicks = clicks * 0.4 "
               "where spend_date = today() - 1"),
    data_fault("web", "network-rebranded", "campaigns",
               "update raw.campaigns set network = 'meta' where network = 'facebook'"),
    data_fault("web", "compaction-loses-files", "events",
               "delete from raw.events where event_at::date = today() - 3 and hour(event_at) % 3 = 0"),
    Case("web", "bots-by-anti-join", commits=(
        edit("human_events", "Use an anti join for bots",
             "\nwhere user_agent not in (select user_agent from {{ ref('bots') }})",
             " e\nwhere not exists (select 1 from {{ ref('bots') }} b where b.user_agent = e.user_agent)"),)),
    Case("web", "invalid-clicks-credited",
         sql="update raw.ad_spend set cost_micros = cost_micros * 0.99 "
             "where campaign_id % 3 = 0 and spend_date between today() - 3 and today() - 2"),

    model_fault("hotels", "either-status-passes", "room_nights", "Spell out the statuses",
                "status not in ('cancelled', 'no_show')", "status <> 'cancelled' or status <> 'no_show'"),
    model_fault("hotels", "commission-complement", "channel_mix", "Prepare for net revenue",
                "* c.commission", "* (1 - c.commission)"),
    file_fault("hotels", "list-var-as-text", "nightly_performance",
               Commit("Simplify the variables", "dbt_project.yml", "['deposit', 'city_tax']", "deposit, city_tax")),
    model_fault("hotels", "business-day-backwards", "fct_charges", "End the day at the night audit",
                "cast(posted_at as date)", "cast(posted_at + interval 4 hour as date)"),
    model_fault("hotels", "largest-room-type", "dim_hotels", "Guard capacity against repeated versions",
                "sum(rooms - out_of_order)", "max(rooms - out_of_order)"),
    data_fault("hotels", "guests-as-rooms", "reservations",
               "update raw.reservations set rooms = rooms * pick(reservation_id, 'guests', [1, 2, 2, 3]) "
               "where channel_code = 'EXP'"),
    data_fault("hotels", "arrivals-marked-no-show", "reservations",
               "update raw.reservations set status = 'no_show' "
               "where hotel_id in (1, 2) and check_in = today() - 1 and status = 'in_house'"),
    data_fault("hotels", "card-holds-posted", "charges",
               "insert into raw.charges select * replace (charge_id + 3 as charge_id, 'card_hold' as category, "
               "15000 as amount_cents) from raw.charges where category = 'city_tax' and _synced_at > last_load()"),
    data_fault("hotels", "vat-left-blank", "hotels", "update raw.hotels set vat_rate = null where hotel_id = 5"),
    data_fault("hotels", "tills-send-euros", "charges",
               "alter table raw.charges alter amount_cents type double; "
               "update raw.charges set amount_cents = amount_cents / 100 where _synced_at > last_load()"),
    Case("hotels", "extras-stored", commits=(
        edit("extras", "Store extras for the outlet managers", "'ephemeral'", "'table'"),)),
    Case("hotels", "wedding-party-books",
         sql="insert into raw.reservations select 8000000 + i, 4, today() - interval 10 hour, today() + 21, "
             "today() + 23, 'TEL', 1, 17000, 'confirmed', false, today() - interval 9 hour from range(12) t(i)"),
)
# fmt: on
