sources:
  - name: raw
    tables: [{name: accounts}, {name: plans}, {name: subscriptions}, {name: invoices}, {name: payments}]
models:
  - name: dim_accounts
    columns: [{name: account_id, data_tests: [unique]}]
  - name: fct_invoices
    description: One row for each invoice.
    columns: [{name: invoice_id, data_tests: [unique, not_null]}]
  - name: finance_daily
    columns: [{name: day, data_tests: [unique, not_null]}]
exposures:
  - name: board_pack
    type: dashboard
    owner: {name: Finance, email: finance@example.com}
    depends_on: [ref('finance_daily'), ref('plan_summary')]
