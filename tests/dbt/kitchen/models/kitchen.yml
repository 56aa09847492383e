groups:
  - name: money
    owner: {name: finance, email: finance@example.com, slack: "#finance"}

sources:
  - name: raw
    config:
      loaded_at_field: loaded_at
      freshness: {error_after: {count: 2, period: day}}
      meta: {owner: checkout}
    tables:
      - name: orders
        description: Orders as they arrive.
        columns:
          - name: email
            description: Where receipts go.
            config: {tags: [pii]}
          - name: id
            data_tests: [unique]
      - name: visits
        columns:
          - name: id
            data_tests:
              - relationships: {arguments: {to: "source('raw', 'orders')", field: id}}
      - name: absent

seeds:
  - name: countries
    config: {delimiter: ";"}
    columns:
      - name: code
        data_tests: [not_null]

models:
  - name: orders
    description: One row for each order.
    config:
      group: money
      event_time: loaded_at
      tags: [daily]
      meta: {tier: 0, note: "{{ env_var('KITCHEN_API_TOKEN', '') }}"}
    columns:
      - name: amount
        description: In euros.
        config: {meta: {pii: false}}
  - name: fleeting
    columns:
      - name: id
        data_tests: [not_null]
  - name: judged
    columns:
      - name: id
        data_tests:
          - unique: {name: passes}
          - accepted_values: {name: warns, arguments: {values: [1]}, config: {severity: warn}}
      - name: amount
        data_tests:
          - accepted_values: {name: fails, arguments: {values: [10]}}
      - name: no_such_column
        data_tests:
          - not_null: {name: errors}
  - name: broken
    columns:
      - name: id
        data_tests:
          - unique: {name: is_skipped}
  - name: priced
    latest_version: 2
    versions:
      - v: 2

unit_tests:
  - name: next_id_is_the_same
    model: miscoded
    given:
      - input: ref('orders')
        rows: [{id: 1}]
    expect:
      rows: [{next_id: 1}]

exposures:
  - name: board
    type: dashboard
    url: https://bi.example.com/board
    owner: {email: board@example.com}
    depends_on: [ref('orders')]
