"""Small projects in which nothing ever goes wrong, each with a way of changing its past that is usual for its kind."""

from typing import NamedTuple
from unittest.mock import patch

import duckdb

from tests.support.history import at
from tests.support.measured import MeasuredStory, Model, tables_of
from tests.support.measuring import CursorReader, measure

# `arrivals` gives the rows that have come by now, each with its age in days. `wait` is a delay with a long tail.
_MACROS = """
create macro rnd(id, salt) as (hash(id || '/' || salt || '/{seed}') % 100000 + 0.5) / 100000;
create macro wait(id, salt, mean) as -mean * ln(rnd(id, salt));
create macro pick(id, salt, choices) as choices[1 + floor(rnd(id, salt) * len(choices))::int];
create macro later(t, days) as t + to_seconds((days * 86400)::bigint);
create macro clock() as timestamp '{now}';
create macro arrivals(daily, weekend, days) as table
select (n + 1000) * 10000 + i as id, later(timestamp '2026-03-02', n + rnd(id, 'hour')) as t,
    epoch(clock() - t) / 86400 as age
from range(-days, 45) d(n), range(daily * 2) r(i)
where rnd(id, 'comes') < 0.5 * if((n + 700) % 7 > 4, weekend, 1) and t < clock();
"""


class Project(NamedTuple):
    load: str
    sources: dict[str, str | None]
    """With their time columns."""
    models: tuple[Model, ...]
    hours: int = 24
    """Between builds."""


def _models(source, time, totals, group, where="true"):
    return (
        Model("stg", (source,), f"select {time}::date as day, * exclude ({time}) from {source} where {where}"),
        Model("daily", ("stg",), f"select day, {totals} from stg group by 1", True),
        Model("summary", ("stg",), f"select {group}, {totals} from stg group by 1"),
    )


PROJECTS = {
    "bookings": Project(
        """create table bookings as select id, t as booked_at, (90 + 60 * rnd(id, 'rate'))::int as rate,
            pick(id, 'via', ['web', 'phone', 'agent']) as channel,
            rnd(id, 'gone') < 0.08 and age > wait(id, 'when', 9) as _deleted,
            (rnd(id, 'moved') < 0.2 and age > wait(id, 'then', 12))::int as is_amended
        from arrivals(120, 0.8, 60)""",
        {"bookings": "booked_at"},
        _models("bookings", "booked_at", "sum(rate) as booked, sum(is_amended) as amended", "channel", "not _deleted"),
    ),
    "opportunities": Project(
        """create table deals as select id, t as created_at, age / (10 + wait(id, 'cycle', 50)) as progress,
            if(progress >= 1, pick(id, 'end', ['won', 'lost', 'lost']),
                ['lead', 'demo', 'offer'][1 + floor(progress * 3)::int]) as stage,
            round((2000 + wait(id, 'size', 20000)) * (0.6 + 0.8 * rnd(id, stage))) as amount,
            progress >= 1 as is_closed, if(is_closed, later(t, age / progress), null) as closed_at,
            if(stage = 'won', 100, if(is_closed, 0, 10 + 30 * floor(progress * 3)::int)) as probability
        from arrivals(40, 0.05, 150);
        alter table deals drop progress""",
        {"deals": "created_at"},
        _models("deals", "created_at", "sum(amount) as total, sum(amount * probability / 100) as weighted", "stage"),
    ),
    "tickets": Project(
        """create table tickets as select id, t as created_at,
            pick(id, 'p', ['low', 'low', 'normal', 'high']) as urgency,
            if(age > wait(id, 'work', 4), later(t, wait(id, 'work', 4)), null) as solved_at,
            case when solved_at is null then 'open' when age < wait(id, 'work', 4) + 14 then 'solved' else 'closed' end
                as status,
            1 + floor(least(age, wait(id, 'work', 4)))::int as replies, epoch(solved_at - t) / 3600 as hours_to_solve,
            if(rnd(id, 'rated') < 0.3 and age > wait(id, 'work', 4) + 2, pick(id, 's', [1, 4, 5, 5]), null) as score
        from arrivals(90, 0.3, 70) where rnd(id, 'spam') > 0.05 or age < wait(id, 'found', 3)""",
        {"tickets": "created_at"},
        _models("tickets", "created_at", "sum(replies) as answers, avg(hours_to_solve) as hours", "status"),
    ),
    "ledger": Project(
        """create table entries as select id * 2 + side as id, t::date as posted_on,
            pick(id + side, 'account', ['cash', 'sales', 'costs', 'tax']) as account,
            round(wait(id, 'size', 30) ** 2 * (1 - 2 * side) * if(rnd(id, 'reversal') < 0.05, -1, 1)
                * (1 + side * (rnd(id, 'fx') - 0.5) / 5000), 2) as amount,
            greatest(amount, 0) as debit, greatest(-amount, 0) as credit
        from arrivals(50, 0, 80), range(2) s(side) where rnd(id, 'late') > 0.15 or age > wait(id, 'entered', 12)""",
        {"entries": "posted_on"},
        _models("entries", "posted_on", "sum(amount) as net, sum(debit) as debits", "account"),
    ),
    "invoices": Project(
        """create table invoices as select id, t::date as issued_on, round(500 + wait(id, 'size', 70) ** 2) as amount,
            if(age > 15 + wait(id, 'pays', 20), 'paid', if(age > 30, 'overdue', 'sent')) as status,
            if(status = 'paid', 0, amount) as balance, amount - balance as amount_paid
        from arrivals(7, 0, 200) where rnd(id, 'void') > 0.03 or age < wait(id, 'voided', 15)""",
        {"invoices": "issued_on"},
        _models("invoices", "issued_on", "sum(amount) as billed, sum(balance) as owed", "status"),
    ),
    "month_end": Project(
        """create table entries as select id, t::date as posted_on, pick(id, 'a', ['cash', 'costs']) as account,
            round(wait(id, 's', 300), 2) as amount
        from arrivals(80, 0, 90) where t::date < clock()::date;
        insert into entries select -(m * 1000 + i) as id, last_day(date '2025-12-01' + to_months(m::int)) as posted_on,
            'costs', round(wait(id, 's', 2000), 2)
        from range(4) a(m), range(150) b(i) where posted_on + 2 + (rnd(m * 1000 + i, 'x') * 8)::int < clock()::date""",
        {"entries": "posted_on"},
        _models("entries", "posted_on", "sum(amount) as total", "account"),
    ),
    "visits": Project(
        """create table visits as select id, later(t, wait(id, 'lead', 12))::date as visit_on,
            pick(id, 'k', ['a', 'b', 'c']) as kind, (40 + wait(id, 'f', 30))::int as fee,
            if(visit_on >= clock()::date, 'booked', pick(id, 'e', ['done', 'done', 'done', 'missed'])) as status,
            if(status = 'done' and clock()::date - visit_on > wait(id, 'claim', 15), fee, null) as claimed
        from arrivals(100, 0.3, 120)""",
        {"visits": "visit_on"},
        _models("visits", "visit_on", "sum(fee) as fees, sum(claimed) as got", "status"),
    ),
    "stock": Project(
        """create table stock as select s as sku, 7 + s % 23 as cycle, clock()::date - date '2026-03-03' as n,
            greatest(0, (wait(s, 'size', 200) * (0.9 - (n + 700 + s * s) % cycle / cycle))::int) as on_hand,
            on_hand = 0 as is_out
        from range(80) r(s);
        alter table stock drop n; alter table stock drop cycle""",
        {"stock": None},
        (Model("reorders", ("stock",), "select sku, 40 - on_hand as wanted from stock where on_hand < 40"),),
    ),
    "payouts": Project(
        """create table sales as select id, t as sold_at, round(10 + wait(id, 'size', 50), 2) as amount,
            if(t < date_trunc('week', clock() - interval 3 day), 'settled', 'pending') as status,
            if(status = 'settled', amount * 0.03, null) as fee
        from arrivals(150, 1, 60)""",
        {"sales": "sold_at"},
        _models("sales", "sold_at", "sum(amount) as gross, sum(fee) as fees", "status"),
    ),
    "queue": Project(
        """create table cases as select id, t as created_at, pick(id, 'kind', ['claim', 'query']) as kind,
            round(wait(id, 'size', 100)) as worth
        from arrivals(200, 0.4, 90) where age < wait(id, 'done', 12)""",
        {"cases": "created_at"},
        _models("cases", "created_at", "sum(worth) as total", "kind"),
    ),
    "hourly": Project(
        """create table orders as select id, t as ordered_at, round(5 + wait(id, 'size', 40), 2) as amount,
            if(age < 0.1, 'new', if(age < wait(id, 'ships', 1.5), 'paid', 'shipped')) as status,
            if(rnd(id, 'back') < 0.1 and age > 3 + wait(id, 'returns', 7), amount, 0) as refunded
        from arrivals(200, 0.7, 40) where age > wait(id, 'syncs', 0.02)""",
        {"orders": "ordered_at"},
        _models("orders", "ordered_at", "sum(amount) as gross, sum(refunded) as refunds", "status"),
        hours=5,
    ),
}


def builds(project, count, seed=0, fault=""):
    """The time and the figures of each. `seed` also shifts the first by days.

    `fault` is SQL that changes the sources of the last.
    """
    tables = list(tables_of(project.sources, project.models))
    memory = {}
    for n in range(count):
        now = at(4 + n * project.hours, days=seed)
        with duckdb.connect(config={"threads": 1}) as db, patch("runlink.measure.measurement.now", return_value=now):
            db.execute(_MACROS.format(seed=seed, now=now.replace(tzinfo=None)) + project.load)
            db.execute(fault if n == count - 1 else "")
            for model in project.models:
                db.execute(f"create table {model.name} as {model.sql}")
            yield now, measure(CursorReader(db), *tables, memory=memory)


def story_of(project, measured):
    story = MeasuredStory()
    for now, figures in measured:
        story.record(now, project.models, figures)
    return story
