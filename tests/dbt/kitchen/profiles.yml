kitchen:
  target: dev
  outputs:
    dev: {type: duckdb, path: kitchen.duckdb, schema: dev, threads: 2}
    ci: {type: duckdb, path: kitchen.duckdb, schema: ci, threads: 2}
