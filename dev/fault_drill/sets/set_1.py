from dev.fault_drill.cases import Case, Commit, data_fault, file_fault, model_fault
from dev.fault_drill.projects import BILLING

# fmt: off
CASES = (
    file_fault("shop", "cents-macro", "stg_order_items",
               Commit("Simplify from_cents", "macros/money.sql", " / 100.0", "")),
    model_fault("shop", "discount-dropped", "fct_orders", "Tidy the net amount", " * (1 - o.discount_rate)", ""),
    file_fault("shop", "cancelled-counted", "daily_revenue",
               Commit("Update lost statuses", "dbt_project.yml", "'cancelled'", "'canceled'")),
    data_fault("shop", "half-a-load", "orders", "delete from raw.orders where ordered_at > today() - interval 9 hour"),
    data_fault("shop", "items-loaded-twice", "order_items",
               "insert into raw.order_items select i.* from raw.order_items i join raw.orders using (order_id) "
               "where _loaded_at > last_load()"),
    Case("shop", "ordinary-day", other_commits=False),
    Case("shop", "promotion", demand=1.25),

    model_fault("billing", "tax-included", "stg_invoices", "Match the invoice PDF",
                "subtotal_cents / 100.0", "(subtotal_cents + tax_cents) / 100.0"),
    model_fault("billing", "internal-accounts", "dim_accounts", "Keep every account for support",
                "where kind <> 'internal'\n", ""),
    file_fault("billing", "rate-typo", "budget_rates",
               Commit("Refresh budget rates", "seeds/budget_rates.csv", "0.095", "0.95")),
    data_fault("billing", "null-amounts", "payments",
               "update raw.payments set amount_cents = null where _loaded_at > last_load() and method <> 'card'"),
    data_fault("billing", "invoices-stopped", "invoices", "delete from raw.invoices where issued_at > last_load()"),
    Case("billing", "refactors", commits=BILLING.harmless, other_commits=False),
    Case("billing", "full-refresh", dbt_args=("--full-refresh",)),

    model_fault("web", "spend-fan-out", "marketing_daily", "Simplify the spend join", " and p.channel = t.channel", ""),
    file_fault("web", "source-case", "stg_events",
               Commit("Trim sources", "macros/clean_source.sql", "lower(", "trim(")),
    model_fault("web", "bots-let-in", "human_events", "Inline the bot list",
                "(select user_agent from {{ ref('bots') }})", "('Googlebot', 'AhrefsBot')"),
    data_fault("web", "event-renamed", "events",
               "update raw.events set event_name = 'signup' "
               "where event_name = 'sign_up' and received_at > last_load()"),
    Case("web", "small-deploy"),
    Case("web", "quiet-sunday", demand=0.85),
)
# fmt: on
