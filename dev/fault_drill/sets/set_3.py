from dev.fault_drill.cases import Case, Commit, asked_after, data_fault, edit, file_fault, model_fault, only_commit

# fmt: off
CASES = (
    model_fault("shop", "quantity-forgotten", "order_totals", "Sum the line prices",
                "sum(quantity * unit_price)", "sum(unit_price)"),
    asked_after(2, model_fault("shop", "marketplace-filtered", "stg_orders", "Reconcile with the storefront",
                               "'orders') }}", "'orders') }}\nwhere channel <> 'marketplace'")),
    only_commit(model_fault("shop", "cost-from-price", "dim_products", "Follow the catalogue's column names",
                            "cost_cents * 0.01", "list_price_cents * 0.01")),
    model_fault("shop", "lines-joined-in", "daily_revenue", "Prepare for a product count",
                "{{ ref('fct_orders') }}",
                "{{ ref('fct_orders') }}\nleft join {{ ref('stg_order_items') }} using (order_id)"),
    data_fault("shop", "items-behind-orders", "order_items",
               "delete from raw.order_items where order_id in "
               "(select order_id from raw.orders where _loaded_at > last_load() + interval 10 hour)"),
    asked_after(1, data_fault("shop", "discounts-not-sent", "orders",
                              "update raw.orders set discount_pct = null where _loaded_at > last_load()")),
    data_fault("shop", "currency-lower-case", "orders",
               "update raw.orders set currency = lower(currency) where channel = 'ios' and _loaded_at > last_load()"),
    data_fault("shop", "test-flag-null", "customers",
               "update raw.customers set is_test = null where not is_test and signed_up_at > today() - 25"),
    Case("shop", "backlog-shipped",
         sql="update raw.orders set status = 'shipped' where status = 'placed' and ordered_at < today() - 1"),
    asked_after(1, Case("shop", "new-mart", commits=(
        edit("region_revenue", "Add revenue by region", "",
             "select region, sum(net_usd) as revenue from {{ ref('fct_orders') }} group by 1\n"),))),

    model_fault("billing", "partners-dropped", "dim_accounts", "List the kinds of account that we report",
                "kind <> 'internal'", "kind in ('direct', 'reseller')"),
    asked_after(1, model_fault("billing", "cancelled-in-arr", "plan_summary", "Match the subscriptions page",
                               "cancelled_on is null", "started_on <= current_date")),
    model_fault("billing", "rate-left-out", "fct_payments", "Take amounts as the processor gives them",
                " * r.to_usd", ""),
    file_fault("billing", "report-window", "mrr_daily",
               Commit("Speed up local runs", "dbt_project.yml", "report_days: 70", "report_days: 7")),
    data_fault("billing", "payments-synced-again", "payments",
               "update raw.payments set _loaded_at = loaded_at() where attempted_at > today() - 14"),
    asked_after(2, data_fault("billing", "plan-not-in-catalogue", "subscriptions",
                              "update raw.subscriptions set plan_id = 5 where plan_id = 3 and seats > 5")),
    data_fault("billing", "billing-ran-twice", "invoices",
               "insert into raw.invoices select * replace (invoice_id + 1000000000 as invoice_id) from raw.invoices "
               "where issued_at::date = today() - 1"),
    data_fault("billing", "interval-renamed", "plans",
               "update raw.plans set billing_interval = 'yearly' where billing_interval = 'year'"),
    asked_after(3, Case("billing", "into-the-weekend")),

    file_fault("web", "fee-as-percent", "channel_spend",
               Commit("Apply the new agency contract", "dbt_project.yml", "agency_fee: 0.1", "agency_fee: 12")),
    asked_after(1, file_fault("web", "direct-lost", "stg_events",
                              Commit("Keep unknown sources null", "macros/clean_source.sql",
                                     "coalesce(lower({{ column }}), 'direct')", "lower({{ column }})"))),
    model_fault("web", "dedup-too-wide", "stg_events", "Drop repeated events",
                "partition by event_id", "partition by visitor_id, event_name"),
    file_fault("web", "mapping-misspelt", "channels",
               Commit("Tidy the channel list", "seeds/channels.csv", "newsletter,email", "news_letter,email")),
    model_fault("web", "funnel-window", "funnel_28d", "Align the funnel with the calendar",
                "current_date - 28", "date_trunc('month', current_date)"),
    asked_after(2, data_fault("web", "tag-fires-twice", "events",
                              "insert into raw.events select * replace (-event_id as event_id) from raw.events "
                              "where event_name = 'page_view' and received_at > last_load()")),
    data_fault("web", "collector-outage", "events",
               "delete from raw.events "
               "where event_at between today() - interval 11 hour and today() - interval 7 hour"),
    data_fault("web", "spend-loaded-twice", "ad_spend",
               "insert into raw.ad_spend from raw.ad_spend where spend_date >= today() - 3"),
    Case("web", "offline-events-arrive",
         sql="insert into raw.events select * replace (-event_id as event_id, 'app-' || visitor_id as visitor_id, "
             "loaded_at() - interval 1 hour as received_at) from raw.events "
             "where user_agent = 'iOS app' and event_at::date = today() - 2 and rnd(visitor_id, 'offline') < 0.3"),
    asked_after(2, Case("web", "steady-growth", demand=1.08)),
)
# fmt: on
