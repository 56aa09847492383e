"""All that a store can tell, as one value to compare, and random histories to fill it with."""

import itertools
import random

import sqlalchemy as sa

from runlink.answers.impact import impact, upstream
from runlink.answers.runs import show
from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.errors import RunlinkError
from runlink.store import tables
from runlink.store.export import export
from runlink.store.reads.windows import Window
from tests.support.history import WAREHOUSE, Story, at, entry, reading


def _every_name(history):
    keys = history.connection.execute(sa.select(tables.datasets.c.id)).scalars().all()
    return sorted(set(history.names.of_keys(keys).values()))


def walks(store):
    """From each dataset, both ways, by table and by column, and at a past time. Each reads the store afresh."""
    with reading(store) as history:
        names = _every_name(history)
    found = []
    for name, question in itertools.product(names, (impact, upstream)):
        for options in ({}, {"column": "q"}, {"column": "p", "at": at(days=2)}):
            with reading(store) as history:
                try:
                    found.append(question(history, str(name), **options))
                except RunlinkError as error:
                    found.append(str(error))
    return found


def snapshot(store):
    with reading(store) as history:
        names = _every_name(history)
        runs = history.runs.recent()
        return {
            "events": list(export(store)),
            "runs": runs,
            "trees": [show(history, run.run_id) for run in runs if not run.parent_run_id],
            "details": history.runs.details(run.run_id for run in runs),
            "names": history.names.groups(names),
            "edges": [history.graph(when).all_edges() for when in (None, at(5), at(days=2))],
            "writes": [history.versions.history(name, attempts=True) for name in names],
            "observations": history.versions.observations(map(Window, names)),
            "facets": history.facets.of_datasets(names),
            "schemas": [history.facets.schema_history(name) for name in names],
        }


def empty(store):
    with store.writing() as connection:
        for table in set(tables.metadata.tables.values()) - {tables.version}:
            connection.execute(table.delete())
    return store


def random_story(seed, steps=25, hours=96):
    """Runs, checks and declarations over a few tables, with many times that tie."""
    rng, story, parents = random.Random(seed), Story(), [None]
    names = list("abcde")
    for _ in range(steps):
        when, name = at(rng.randrange(hours)), rng.choice(names)
        reads = rng.sample(names, rng.randrange(3))
        match rng.randrange(8):
            case 0:
                story.declare(f"make_{name}", when, reads, [name])
            case 1:
                story.describe(name, when, owner=rng.choice("xy"), about=_extra(rng, name))
            case 2:
                story.check(name, when, rng.choice(["passed", "failed", "warned"]), parent=rng.choice(parents))
            case _:
                checks = [Check("unique", rng.choice(["passed", "passed", "failed"]))]
                context = story.run(
                    f"make_{name}",
                    when,
                    [entry(source, checks=checks if rng.random() < 0.2 else ()) for source in reads],
                    [entry(name, schema={rng.choice("pq"): "int"}, rows=rng.randrange(9), about=_extra(rng, name))],
                    outcome=rng.choice(["succeeded"] * 5 + ["failed", "skipped", None]),
                    parent=rng.choice(parents),
                    sha=rng.choice("123"),
                    job_facets=STREAMING if rng.random() < 0.1 else None,
                )
                parents.append(context)
                if rng.random() < 0.3:
                    story.events[-1]["outputs"] = []
    return story


STREAMING = facets.standard("JobTypeJobFacet", processingType="STREAMING", integration="FLINK", jobType="JOB")


def _extra(rng, name):
    link = facets.standard(
        "SymlinksDatasetFacet", identifiers=[{"namespace": WAREHOUSE, "name": f"{name}{rng.randrange(2)}"}]
    )
    drop = facets.standard("LifecycleStateChangeDatasetFacet", lifecycleStateChange="DROP")
    return rng.choice([{}] * 8 + [link, drop])
