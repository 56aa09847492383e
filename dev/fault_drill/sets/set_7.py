from dev.fault_drill.cases import Case, Commit, asked_after, data_fault, edit, file_fault, model_fault, only_commit

# fmt: off
CASES = (
    model_fault("shop", "rate-joined-on-timestamp", "fct_orders", "Take the rate at the time of the order",
                "fx.rate_date = o.order_date", "fx.rate_date = o.ordered_at"),
    asked_after(1, model_fault("shop", "status-cut-short", "stg_orders", "Fit the export's column widths",
                               "    status,\n", "    left(status, 8) as status,\n")),
    model_fault("shop", "large-baskets-dropped", "order_totals", "Leave out implausible baskets",
                "group by order_id", "group by order_id\nhaving sum(quantity) < 6"),
    file_fault("shop", "three-letter-country", "countries",
               Commit("Use the carrier's code for Germany", "seeds/countries.csv", "DE,", "DEU,")),
    only_commit(model_fault("shop", "cost-off-by-ten", "dim_products", "Divide cents as elsewhere",
                            "cost_cents * 0.01", "cost_cents / 1000.0")),
    data_fault("shop", "discount-as-fraction", "orders",
               "alter table raw.orders alter discount_pct type double using discount_pct / 100"),
    data_fault("shop", "customers-from-old-dump", "customers",
               "delete from raw.customers where signed_up_at > today() - 30"),
    data_fault("shop", "delivery-as-a-line", "order_items",
               "insert into raw.order_items select order_id * 10 + 9, order_id, 0, 1, 695 from raw.orders "
               "where _loaded_at > last_load()"),
    data_fault("shop", "cost-per-case", "products",
               "update raw.products set cost_cents = cost_cents * 6 where category = 'beauty'"),
    data_fault("shop", "fraud-check-cancels", "orders",
               "update raw.orders set status = 'cancelled' where currency = 'GBP' and ordered_at > today() - 3"),
    Case("shop", "subunit-as-argument", commits=(
        Commit("Let from_cents take the subunit", "macros/money.sql", "(column) %}({{ column }} / 100.0)",
               "(column, per_unit=100.0) %}({{ column }} / {{ per_unit }})"),
        edit("order_totals", "Do not store order totals", "", "{{ config(materialized='view') }}\n"))),
    Case("shop", "newsletter-sent", demand=1.12),

    model_fault("billing", "filter-lost-on-append", "fct_payments", "Pick up payments that arrive late",
                "{% if is_incremental() %}\n    and p._loaded_at > (select max(_loaded_at) from {{ this }})\n"
                "{% endif %}\n", ""),
    model_fault("billing", "history-from-today", "mrr_daily", "Leave out subscriptions that have not begun",
                "m.started_on <= c.day", "m.started_on <= current_date"),
    model_fault("billing", "monthly-plans-only", "subscription_mrr", "Join the monthly price",
                "p.plan_id = s.plan_id", "p.plan_id = s.plan_id and p.billing_interval = 'month'"),
    model_fault("billing", "rate-cast-to-whole", "fct_invoices", "Use exact numbers for money",
                "r.to_usd", "cast(r.to_usd as decimal(18))"),
    model_fault("billing", "due-date-as-issue-date", "stg_invoices", "Prepare the ageing report",
                "cast(issued_at as date)", "cast(issued_at + interval 14 day as date)"),
    data_fault("billing", "payouts-among-payments", "payments",
               "insert into raw.payments select 990000001, null, today() - interval 3 hour, 'succeeded', "
               "sum(amount_cents), 'USD', 'payout', today() - interval 2 hour from raw.payments "
               "where outcome = 'succeeded' and currency = 'USD' and attempted_at::date = today() - 2"),
    data_fault("billing", "term-end-as-cancellation", "subscriptions",
               "update raw.subscriptions set cancelled_at = started_at + interval 2 year "
               "where plan_id = 4 and cancelled_at is null"),
    data_fault("billing", "subtotal-with-tax", "invoices",
               "update raw.invoices set subtotal_cents = subtotal_cents + tax_cents where issued_at > today() - 7"),
    data_fault("billing", "crm-marks-partners", "accounts",
               "update raw.accounts set kind = 'partner' where kind = 'direct' and currency = 'EUR'"),
    data_fault("billing", "export-row-limit", "subscriptions",
               "delete from raw.subscriptions where subscription_id not in "
               "(select subscription_id from raw.subscriptions order by started_at desc limit 5000)"),
    Case("billing", "payment-currency-kept", commits=(
        edit("fct_payments", "Let payments gain columns", "materialized='incremental'",
             "materialized='incremental', on_schema_change='append_new_columns'"),
        edit("fct_payments", "Keep the currency of a payment", "    p.method,\n", "    p.method,\n    p.currency,\n"))),
    Case("billing", "plan-launched",
         sql="insert into raw.plans values (5, 'business annual', 'year', 40000); "
             "update raw.subscriptions set plan_id = 5 "
             "where plan_id = 3 and started_at > last_load() and rnd(subscription_id, 'annual') < 0.4"),

    file_fault("web", "column-name-quoted", "stg_events",
               Commit("Quote the column in clean_source", "macros/clean_source.sql",
                      "lower({{ column }})", "lower('{{ column }}')")),
    model_fault("web", "all-for-any", "sessions", "Port the flag from the old warehouse",
                "bool_or(", "bool_and("),
    model_fault("web", "local-partition-utc-window", "human_events", "Partition events by the office's day",
                "cast(event_at as date)", "cast(event_at - interval 7 hour as date)"),
    model_fault("web", "fee-without-the-cost", "channel_spend", "Prepare to show the fee apart",
                "(1 + {{ var('agency_fee') }})", "{{ var('agency_fee') }}"),
    only_commit(model_fault("web", "funnel-grain-changed", "funnel_28d", "Prepare a daily funnel",
                            "group by event_name", "group by event_name, event_date")),
    data_fault("web", "source-as-a-domain", "events",
               "update raw.events set utm_source = 'google.com' "
               "where lower(utm_source) = 'google' and received_at > last_load()"),
    asked_after(1, data_fault("web", "tracker-starts-sampling", "events",
                              "delete from raw.events "
                              "where received_at > last_load() and rnd(visitor_id, 'sample') < 0.5")),
    data_fault("web", "spend-in-account-currency", "ad_spend",
               "update raw.ad_spend set cost_micros = cost_micros * 6.9 where campaign_id % 3 = 2"),
    data_fault("web", "test-purchases", "events",
               "insert into raw.events select -i, 'qa' || i % 3, today() - interval 10 hour + to_minutes(i), "
               "'purchase', 'Chrome', null, 99, today() - interval 10 hour + to_minutes(i + 2) from range(1, 41) t(i)"),
    data_fault("web", "spend-history-expired", "ad_spend", "delete from raw.ad_spend where spend_date < today() - 30"),
    Case("web", "source-report-added", commits=(
        edit("stg_events", "Order the copies of an event fully", "order by received_at)",
             "order by received_at, event_at)"),
        edit("landing_sources", "Add sessions by source", "",
             "select source, count(*) as sessions from {{ ref('sessions') }} group by 1\n"))),
    Case("web", "campaign-launched",
         sql="insert into raw.campaigns values (13, 'google', false, 80); "
             "insert into raw.ad_spend values (today() - 1, 13, 52000000, 5)"),

    model_fault("hotels", "one-room-charged", "room_nights", "Take the rate as booked",
                "'n.rooms * n.nightly_rate'", "'n.nightly_rate'"),
    model_fault("hotels", "occupancy-floored", "nightly_performance", "Port the report from the old warehouse",
                "s.rooms_sold / h.rooms_available", "s.rooms_sold // h.rooms_available"),
    file_fault("hotels", "snapshot-of-full-floors", "inventory_history",
               Commit("Snapshot only rooms that are in service", "snapshots/inventory_history.sql",
                      "]) }}\nselect * from {{ source('raw', 'room_inventory') }}",
                      "], hard_deletes='invalidate') }}\n"
                      "select * from {{ source('raw', 'room_inventory') }} where out_of_order = 0")),
    model_fault("hotels", "last-night-as-check-out", "stg_reservations", "End a stay on its last night",
                "    check_out,\n", "    check_out - 1 as check_out,\n"),
    file_fault("hotels", "old-contract-kept", "booking_channels",
               Commit("Add the renewed corporate contract", "seeds/booking_channels.csv",
                      "GDS,corporate,0.08", "GDS,corporate,0.08\nGDS,corporate,0.09")),
    data_fault("hotels", "corporate-rates-hidden", "reservations",
               "update raw.reservations set rate_cents = 0 where channel_code = 'GDS' and check_out >= today() - 2"),
    data_fault("hotels", "delete-flag-null", "reservations",
               "update raw.reservations set _deleted = null where not _deleted and _synced_at > today() - 3"),
    data_fault("hotels", "till-date-not-rolled", "charges",
               "update raw.charges set posted_at = posted_at - interval 1 day "
               "where hotel_id in (2, 3) and _synced_at > last_load()"),
    data_fault("hotels", "totals-row-in-inventory", "room_inventory",
               "insert into raw.room_inventory select hotel_id * 10, hotel_id, 'total', sum(rooms), sum(out_of_order) "
               "from raw.room_inventory group by hotel_id"),
    data_fault("hotels", "agent-bookings-imported-again", "reservations",
               "insert into raw.reservations select * replace (reservation_id + 7000000 as reservation_id, "
               "loaded_at() - interval 2 hour as _synced_at) from raw.reservations "
               "where channel_code = 'BKG' and check_out >= today()"),
    Case("hotels", "channel-list-sorted", commits=(
        Commit("Sort the direct channels", "seeds/booking_channels.csv",
               "WEB,direct,0.00\nTEL,direct,0.00", "APP,direct,0.00\nTEL,direct,0.00\nWEB,direct,0.00"),)),
    Case("hotels", "new-bookings-cost-more",
         sql="update raw.reservations set rate_cents = rate_cents * 1.03 where booked_at > last_load()"),
)
# fmt: on
