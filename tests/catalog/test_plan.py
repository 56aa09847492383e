from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlink.catalog.plan import read_plans
from runlink.core.errors import RunlinkError

CLEAN = """\
tag,event,parameter,table,column,owner,pii
GA4 buy,purchase,value,raw.events,amount,growth,no
GA4 buy,purchase,email,raw.events,user_email,growth,yes
"""


def read(tmp_path, text):
    (tmp_path / "plan.csv").write_text(text)
    rules, links = read_plans([tmp_path / "plan.csv"])
    return (
        [(rule.pattern.text, rule.kind, rule.owners, rule.pii) for rule in rules],
        [(link.source.text, link.target.text, link.fields, link.reads) for link in links],
    )


def test_a_plan_links_tag_parameter_and_column(tmp_path):
    rules, links = read(tmp_path, CLEAN)
    assert ("tracking://events#purchase", "event", ("growth",), ("email",)) in rules
    assert links == [
        ("tracking://tags#GA4 buy", "tracking://events#purchase", {"value": ("value",), "email": ("email",)}, ()),
        ("tracking://events#purchase", "raw.events", {"amount": ("value",), "user_email": ("email",)}, ()),
    ]


def test_a_sheet_with_a_title_and_merged_cells_reads_the_same(tmp_path):
    saved = """\
Tracking plan;;;;;;;
;;;;;;;
Web Tag;Event Name;Event Parameter;Warehouse Table;Column;Team;PII?;Notes
Checkout;;;;;;;
GA4\N{NO-BREAK SPACE}buy;purchase;value;raw.events;amount;growth;;gross
;;email;;user_email;;X;
"""
    assert read(tmp_path, saved) == read(tmp_path, CLEAN)


def test_a_parameter_with_no_column_bears_on_the_whole_table(tmp_path):
    _, links = read(tmp_path, "event,parameter,table\npurchase,value,raw.events\npurchase,unused,n/a\n")
    assert links == [("tracking://events#purchase", "raw.events", {}, ("value",))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tag,table\na,b\n", "no column named event"),
        ("event,parameter,table\n,value,raw.events\n", "line 2: this row has no event"),
        ("event,table,column\nbuy,raw.events,a\nrefund,,b\n", "line 3: the column 'b' has no table"),
        ("event,table,pii\nbuy,raw.events,maybe\n", "line 2: write yes or no under PII"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(RunlinkError, match=message):
        read(tmp_path, text)


@given(st.text(',;"\n\0 ab#*:/-', max_size=40))
def test_any_rows_are_read_or_refused_clearly(tmp_path, rows):
    with suppress(RunlinkError):
        _, links = read(tmp_path, "tag,event,parameter,table,column\n" + rows)
        assert all(source.startswith("tracking://") for source, *_ in links)


def test_a_merged_parameter_lands_in_each_column_beside_it(tmp_path):
    _, links = read(tmp_path, "event,parameter,table,column\nbuy,value,raw.events,amount\n,,,amount_eur\n")
    assert links == [("tracking://events#buy", "raw.events", {"amount": ("value",), "amount_eur": ("value",)}, ())]


@pytest.mark.parametrize("spelling", ["Réglé", "RÉGLÉ", "re\u0301glé", "\uff52églé"])
def test_an_event_typed_two_ways_is_one_event(tmp_path, spelling):
    clean = CLEAN.replace("purchase", "réglé")
    assert read(tmp_path, clean.replace("réglé", spelling, 1)) == read(tmp_path, clean)


def test_plans_share_the_commonest_spelling_of_a_tag(tmp_path):
    (tmp_path / "web.csv").write_text(CLEAN)
    (tmp_path / "app.csv").write_text("tag,event,table\nga4 buy,refund,raw.refunds\n")
    _, links = read_plans([tmp_path / "app.csv", tmp_path / "web.csv"])
    tagged = {link.target.dataset.name for link in links if link.source.text == "tracking://tags#GA4 buy"}
    assert tagged == {"purchase", "refund"}
