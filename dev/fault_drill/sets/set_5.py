from dev.fault_drill.cases import Case, Commit, data_fault, edit, file_fault, model_fault, only_commit

# fmt: off
CASES = (
    model_fault("shop", "watermark-on-a-date", "fct_orders", "Load only the new days",
                ">= current_date - {{ var('lookback_days') }}", "> (select max(order_date) from {{ this }})"),
    model_fault("shop", "lines-counted-as-units", "category_margin", "Match the warehouse's pick counts",
                "sum(i.quantity) as units", "count(i.quantity) as units"),
    file_fault("shop", "blank-for-zero", "countries",
               Commit("Export the rates from the tax sheet", "seeds/countries.csv",
                      "US,Americas,0.00", "US,Americas,")),
    data_fault("shop", "discount-in-basis-points", "orders",
               "update raw.orders set discount_pct = discount_pct * 100 "
               "where channel = 'marketplace' and _loaded_at > last_load()"),
    data_fault("shop", "import-date-as-order-date", "orders",
               "update raw.orders set ordered_at = today() - interval 2 hour, _loaded_at = today() - interval 2 hour "
               "where channel = 'marketplace' and ordered_at >= today() - 7"),
    data_fault("shop", "skus-renumbered", "order_items",
               "update raw.order_items set product_id = product_id + 1000 "
               "where product_id in (select product_id from raw.products where category = 'apparel')"),
    data_fault("shop", "provider-changed-base", "fx_rates",
               "update raw.fx_rates set usd_rate = round(1 / usd_rate, 4)"),
    Case("shop", "returns-booked",
         sql="update raw.orders set status = 'returned' where status = 'shipped' "
             "and ordered_at::date between today() - 7 and today() - 4 and rnd(order_id, 'parcel') < 0.015"),
    Case("shop", "import-ctes", commits=(
        edit("category_margin", "Follow the style guide", "select\n",
             "with items as (\n    select * from {{ ref('stg_order_items') }}\n)\nselect\n"),
        edit("category_margin", "Read the imported items", "{{ ref('stg_order_items') }} i\n", "items i\n"))),

    model_fault("billing", "cents-divided-again", "fct_invoices", "Report invoices in dollars",
                "i.amount * r.to_usd", "i.amount / 100.0 * r.to_usd"),
    model_fault("billing", "else-branch-lost", "dim_accounts", "Prepare for reseller terms",
                " else 1 end", " when kind = 'reseller' then 0.8 end"),
    only_commit(model_fault("billing", "pasted-column", "finance_daily", "Round cash as we round billings",
                            "round(coalesce(c.collected, 0), 2)", "round(coalesce(b.billed, 0), 2)")),
    model_fault("billing", "retention-hook", "fct_payments", "Apply the retention policy to payment details",
                "materialized='incremental'",
                "materialized='incremental', post_hook='delete from {{ this }} where paid_on < current_date - 60'"),
    data_fault("billing", "loader-in-local-time", "payments",
               "update raw.payments set _loaded_at = _loaded_at - interval 7 hour where _loaded_at > last_load()"),
    data_fault("billing", "account-kind-blank", "accounts",
               "update raw.accounts set kind = null where kind = 'direct' and currency = 'SEK'"),
    data_fault("billing", "trials-exported", "subscriptions",
               "insert into raw.subscriptions select * replace (subscription_id + 5000000 as subscription_id, "
               "3 as plan_id, null as coupon_pct, today() - to_hours((1 + 330 * rnd(account_id, 'began'))::int) "
               "as started_at, 'trialing' as status) from raw.subscriptions "
               "where status = 'active' and plan_id < 3 and rnd(account_id, 'trial') < 0.12"),
    Case("billing", "seats-added",
         sql="update raw.subscriptions set seats = seats + 1 "
             "where status = 'active' and rnd(subscription_id, 'expansion') < 0.015"),
    Case("billing", "good-sales-day", demand=1.15),

    model_fault("web", "bounces-dropped", "sessions", "Leave out empty sessions",
                "group by visitor_id, visit", "group by visitor_id, visit\nhaving count(*) > 1"),
    model_fault("web", "agents-lower-cased", "stg_events", "Normalise text in staging",
                "    user_agent,\n", "    lower(user_agent) as user_agent,\n"),
    model_fault("web", "refund-filter-drops-nulls", "human_events", "Leave out refunds",
                "{{ ref('bots') }})\n", "{{ ref('bots') }})\n    and order_value >= 0\n"),
    model_fault("web", "fee-in-two-places", "stg_ad_spend", "Include the agency's fee in cost",
                " as cost\n", " * (1 + {{ var('agency_fee') }}) as cost\n"),
    data_fault("web", "event-ids-reused", "events",
               "update raw.events set event_id = event_id // 10 * 10 "
               "where user_agent = 'Chrome' and received_at > last_load()"),
    data_fault("web", "spend-month-to-date", "ad_spend",
               "update raw.ad_spend s set cost_micros = (select sum(m.cost_micros) from raw.ad_spend m "
               "where m.campaign_id = s.campaign_id and m.spend_date >= date_trunc('month', today())) "
               "where spend_date = today() - 1 and campaign_id % 3 = 1"),
    data_fault("web", "purchase-value-missing", "events",
               "update raw.events set order_value = null where received_at > last_load()"),
    Case("web", "ordinary-monday"),
    Case("web", "column-backfilled", dbt_args=("--full-refresh",), commits=(
        edit("human_events", "Keep the user agent", "source, order_value\n", "source, order_value, user_agent\n"),)),

    model_fault("hotels", "start-date-on-bookings", "stg_reservations", "Stage only the reporting period",
                "where not _deleted\n", "where not _deleted and booked_at >= date '{{ var(\"reporting_start\") }}'\n"),
    file_fault("hotels", "macro-arguments-swapped", "room_nights",
               Commit("Put the rate first, as in the finance macros", "macros/net_of_vat.sql",
                      "net_of_vat(amount, rate)", "net_of_vat(rate, amount)")),
    model_fault("hotels", "nights-from-booking-date", "room_nights", "Prepare the pick-up report",
                "check_in + cast(", "booked_on + cast("),
    data_fault("hotels", "inventory-rekeyed", "room_inventory",
               "update raw.room_inventory set inventory_id = inventory_id + 1000 where hotel_id in (2, 4)"),
    data_fault("hotels", "resync-marks-rows-deleted", "reservations",
               "update raw.reservations set _deleted = true where hotel_id = 3 and status = 'checked_out'"),
    data_fault("hotels", "hotel-missing-from-list", "hotels", "delete from raw.hotels where hotel_name = 'Lakeside'"),
    data_fault("hotels", "tills-recode-deposits", "charges",
               "update raw.charges set category = 'prepayment' "
               "where category = 'deposit' and _synced_at > last_load()"),
    Case("hotels", "late-bar-tabs",
         sql="insert into raw.charges select * replace (charge_id + 5 as charge_id, "
             "loaded_at() - interval 1 hour as _synced_at) from raw.charges "
             "where category = 'bar' and posted_at::date = today() - 2 and rnd(charge_id, 'tab') < 0.1"),
    Case("hotels", "column-renamed", commits=(
        edit("stg_reservations", "Say that the rate includes VAT", "as nightly_rate", "as gross_nightly_rate"),
        edit("room_nights", "Follow the rate's new name", "n.nightly_rate", "n.gross_nightly_rate"))),
)
# fmt: on
