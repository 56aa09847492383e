import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlink.core import redaction
from runlink.core.redaction import add_masker, redact, redact_json, without_values


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("postgres://me:canary@db/shop", "postgres://***@db/shop"),
        ("https://canary@git.test/repo.git", "https://***@git.test/repo.git"),
        ("postgres://me:can/ary@db/shop", "postgres://***@db/shop"),
        ("postgres://me:can@ary@db/shop", "postgres://***@db/shop"),
        ("https://b.test/k?X-Amz-Signature=canary&v=2", "https://b.test/k?X-Amz-Signature=***&v=2"),
        ("https://b.test/k?sv=1&sig=canary", "https://b.test/k?sv=1&sig=***"),
        ("https://hooks.slack.com/services/T0/B0/canary", "https://hooks.slack.com/services/***"),
        ("host=db password=canary user=me", "host=db password=*** user=me"),
        ("PGPASSWORD=canary psql", "PGPASSWORD=*** psql"),
        ("tool --api-key canary --verbose", "tool --api-key *** --verbose"),
        ("password: canary", "password: ***"),
        ("client_secret: canary", "client_secret: ***"),
        ("[default]\naws_secret_access_key = can/ary\na = b", "[default]\naws_secret_access_key = ***\na = b"),
        (r'body="{\"password\": \"can ary\", \"a\": 1}"', r'body="{\"password\": \"***\", \"a\": 1}"'),
        (r'"password=\"canary\" a"', r'"password=\"***\" a"'),
        ("Uid=me;Pwd={can;a}}ry};Server=db", "Uid=me;Pwd=***;Server=db"),
        ("jdbc:oracle:thin:me/canary@db:1521/shop", "jdbc:oracle:thin:***@db:1521/shop"),
        ("{'client_secret': 'can\\'ary', 'id': 'a'}", "{'client_secret': '***', 'id': 'a'}"),
        ('{"apiKey": "canary"}', """{"apiKey": '***'}"""),
        ("create user me password 'can''ary'", "create user me password '***'"),
        ("create user me identified by 'canary'", "create user me identified by '***'"),
        ("credentials = (aws_secret_key = 'canary')", "credentials = (aws_secret_key = '***')"),
        ("copy t from 's3://b' secret_access_key 'canary'", "copy t from 's3://b' secret_access_key '***'"),
        ("Authorization: Bearer canary.123", "Authorization: Bearer ***"),
        ("'Authorization': 'Basic Y2FuYXJ5'", "'Authorization': 'Basic ***'"),
        (
            "-----BEGIN RSA PRIVATE KEY-----\ncanary\n-----END RSA PRIVATE KEY-----",
            "-----BEGIN RSA PRIVATE KEY-----***-----END RSA PRIVATE KEY-----",
        ),
    ],
)
def test_secrets_are_masked(text, safe):
    assert redact(text) == safe


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("DETAIL:  Key (email)=(can(a)ry) already exists.", "DETAIL:  Key (email)=(***) already exists."),
        ('Key (id)=(canary) is not present in table "t".', 'Key (id)=(***) is not present in table "t".'),
        ("DETAIL:  Failing row contains (1, canary).\nnext", "DETAIL:  Failing row contains ***\nnext"),
        ('invalid input syntax for type integer: "canary"', "invalid input syntax for type integer: ***"),
        ("LINE 1: insert into t values ('canary')", "LINE 1: ***"),
        ("LINE 1: ...canary', nmae)", "LINE 1: ***"),
        ("LINE 2: (4111, nmae)", "LINE 2: ***"),
        ("Invalid Date 'canary' is not recognized", "Invalid Date '***' is not recognized"),
        ('CONTEXT:  COPY t, line 2, column a: "canary"', "CONTEXT:  COPY t, line 2, column a: ***"),
        ("Duplicate entry 'canary' for key 'PRIMARY'", "Duplicate entry '***' for key 'PRIMARY'"),
        ("Incorrect integer value: 'canary' for column 'a'", "Incorrect integer value: '***' for column 'a'"),
        ("Could not convert string 'canary' to INT32", "Could not convert string '***' to INT32"),
        ('Duplicate key "id: canary" violates primary key', "Duplicate key '***' violates primary key"),
        ("Numeric value 'canary' is not recognized", "Numeric value '***' is not recognized"),
        ("Timestamp 'canary' is not recognized", "Timestamp '***' is not recognized"),
        ("Bad int64 value: canary", "Bad int64 value: ***"),
        ("The duplicate key value is (canary).", "The duplicate key value is ***"),
        ("converting the varchar value 'canary' to int", "converting the varchar value '***' to int"),
        ("invalid literal for int() with base 10: 'canary'", "invalid literal for int() with base 10: ***"),
        ("[type=int, input_value='canary', input_type=str]", "[type=int, input_value=***, input_type=str]"),
        ("failed\n[SQL: insert\ninto t]\n[parameters: ('canary',)]", "failed\n[SQL: ***]"),
        ("Command '['sh', 'canary']' returned non-zero exit status 1.", "Command *** returned non-zero exit status 1."),
        ("Command 'a\ncanary' timed out after 3 seconds", "Command *** timed out after 3 seconds"),
    ],
)
def test_errors_lose_the_rows_and_commands_that_they_quote(text, safe):
    assert redact(text) == safe


@pytest.mark.parametrize(
    "text",
    [
        "abfss://container@account.dfs.core.windows.net/path",
        "https://host.test:8443/users/a@b.test",
        'select token "Token", password_hash, api_key from users where token = other.token',
        "select 'password' as kind, 'x' as other, case when a then 'token' else 'cash' end",
        'password authentication failed for user "me"',
        "update users set\n  password = excluded.password\nwhere token = other.token",
        "jdbc:oracle:thin:@//db:1521/shop",
        "missing bearer authentication",
        'relation "orders" does not exist',
        'LINE 14:     sum(amout) as total_2 from "shop"."orders"',
        "Syntax error at line 3: unexpected end",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("sql", "safe"),
    [
        ("select a from t1 where b = 'it''s' and c > 10", "select a from t1 where b = '***' and c > 10"),
        ("insert into t values (1, -2.5e3, 'a'); select 1", "insert into t values (***, -***, '***'); select 1"),
        ('insert into t values ("a") on conflict do nothing', "insert into t values ('***') on conflict do nothing"),
        ("select \"it's\", $$a$$, $x$ $$ $x$ -- note\n/* 'a */", "select '***', '***', '***' \n"),
        (r"select 'a\'b', 'c:\', 'd'", "select '***', '***', '***'"),
        ("select 'cut sho", "select '***'"),
    ],
)
def test_sql_loses_its_values(sql, safe):
    assert without_values(sql) == safe


@pytest.mark.parametrize("dialect", [None, "mysql", "bigquery", "sqlite"])
@pytest.mark.parametrize(
    "value", ['"canary"', r'"a \" canary"', '"a "" canary"', '"""a " canary"""', "'''it's canary'''", '"it\'s canary"']
)
@pytest.mark.parametrize(
    "sql",
    [
        "update t set a = {0} where b in (1, {0})",
        "insert into t select {0}, concat(a, {0}) # canary's\nfrom u where b = {0}",
        "delete from t where a is distinct from {0}",
    ],
)
def test_a_string_is_masked_however_its_dialect_quotes_it(dialect, value, sql):
    assert without_values(sql.format(value), dialect) == sql.format("'***'").replace("# canary's", "")


def test_double_quotes_stay_where_they_can_only_be_a_name():
    sql = 'select "a", "t"."b" from "t" join "s"."u" using (id)'
    assert without_values(sql, "postgres") == sql
    assert without_values(sql) == sql.replace('"a"', "'***'")


def test_known_secrets_are_masked_but_do_not_rename_datasets(monkeypatch):
    monkeypatch.setattr(redaction, "_maskers", [])
    add_masker(lambda text: text.replace("shop", "***"))
    facet = {"name": "shop.orders", "namespace": "pg://me:x@db", "notes": ["shop", 1], "api_key": "canary"}
    assert redact_json({"password": 123456, "uses_token": True}) == {"password": "***", "uses_token": True}
    assert redact_json(facet) == {
        "name": "shop.orders",
        "namespace": "pg://***@db",
        "notes": ["***", 1],
        "api_key": "***",
    }


PIECES = [
    *("://", "a:", "@", "://a:", "'", '"', "\\", "\n", " ", "--", "/*", "$a$", "$", "-", "?", "a", "1"),
    *("password", "password '", "Command '", "Key (", "Key (a)=(", "value '", "input_value=", "Bearer ", "COPY "),
    *("invalid input syntax for", "-----BEGIN PRIVATE KEY-----", "[SQL: ", "hooks.slack.com/", "LINE 1: "),
    *("pwd={", 'pwd=\\"', "pwd=\\", "\npwd = a ", "jdbc:oracle:a:a/", '"""', "#", "distinct "),
]


@pytest.mark.parametrize("piece", PIECES)
def test_repetitive_text_does_not_stall(piece):
    """A pattern that is not linear would run into the test's timeout on this much."""
    cues = "@ sig pass )=( line value ' died with ' "
    text = cues + piece * (200_000 // len(piece))
    assert redact(text).startswith("@ sig pass")
    assert without_values(text).startswith("@ sig pass")


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join))
def test_a_secret_stays_masked_whatever_follows_it(noise):
    assert "canary" not in redact(f"postgres://me:canary@db {noise}")
    assert "canary" not in without_values(f"select 'canary', {noise}")
