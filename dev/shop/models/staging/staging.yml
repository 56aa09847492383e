sources:
  - name: raw
    config:
      meta: {owner: checkout}
    tables:
      - name: orders
        description: One row for each order, as the shop's checkout wrote it.
        columns:
          - name: id
            data_tests: [unique]
          - name: discount_amount
            description: What coupons and promotions took off the gross amount.
      - name: customers
        description: One row for each customer account.
        columns:
          - name: email
            config:
              meta: {pii: true}
      - name: payments
        description: One row for each payment.

models:
  - name: stg_orders
    description: Orders, with the discount taken off.
    columns:
      - name: order_id
        data_tests: [not_null]
      - name: channel
        description: Web or app. No other model reads it.
