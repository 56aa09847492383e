select id, {{ 'id' if var('mended', false) else 'email::int' }} as number from {{ ref('orders') }}
