select day from {{ ref('daily_revenue') }} where revenue <= 0
