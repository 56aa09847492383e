create schema raw;
create table raw.orders as
select * from (values
    (1, 'ann@example.com', 10, timestamp '2020-01-01'),
    (2, 'canary-row-value', -5, timestamp '2020-01-02')
) as orders(id, email, amount, loaded_at);
create table raw.visits as select 1 as id, now()::timestamp as loaded_at;
create table raw.rates as select 2 as rate;
