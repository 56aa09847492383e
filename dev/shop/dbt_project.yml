name: shop
profile: shop

flags:
  send_anonymous_usage_stats: false

models:
  shop:
    staging:
      +materialized: view
      +meta: {owner: data-platform}
    marts:
      +materialized: table
