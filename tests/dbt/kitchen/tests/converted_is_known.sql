select * from {{ ref('converted') }} where converted is null
