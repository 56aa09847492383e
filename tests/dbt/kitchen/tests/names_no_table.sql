select 1 as always_a_row
