models:
  - name: revenue
    config: {materialized: table}
    columns:
      - name: id
        data_tests: [unique]
