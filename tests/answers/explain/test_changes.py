from runlink.answers.explain import explain
from runlink.core import facets
from runlink.core.events import dataset_entry
from tests.support.history import Story, at, reading, table

WHOLE = "select id, amount from raw"
LATEST = f"{WHOLE} where id > (select max(id) from sales)"


def test_an_incremental_models_other_query_is_not_its_last_change(sqlite_store):
    story = Story()
    builds = [(WHOLE.replace("amount", "fee as amount"), "first"), (WHOLE, "second"), (LATEST, "second")]
    for day, (sql, digest) in enumerate(builds):
        wrote = facets.custom("runlink_write", keepsRows=True) if sql == LATEST else None
        code = facets.sql(sql) | facets.custom("runlink_code", digest=digest)
        writes = [dataset_entry(table("sales"), wrote=wrote)]
        story.run("sales", at(days=day), ["raw"], writes, sha=str(day) * 40, job_facets=code)
    with reading(story.save(sqlite_store)) as history:
        assert explain(history, "sales").last_change.git_sha == "1" * 40
