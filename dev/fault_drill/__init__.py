"""Does Runlink notice a wrong number in a green dbt build, and name its cause?

    python -m dev.fault_drill --keep /tmp/drill              # the first set, which is the smallest
    python -m dev.fault_drill --keep /tmp/drill --rescore    # ask again, with no dbt build
    python -m dev.fault_drill --set 6 7 8                    # other files of sets/

It needs git, dbt-duckdb and Debian's `faketime`. The projects, their data and the faults are model-written, by an
author who had not seen the detection rules. None is a recorded incident.

Each project gets four healthy daily builds. A case is the fifth: a deploy of several commits, that day's load, and
`runlink dbt run -- build`. A fault counts if dbt stays green and a figure of a reporting table, on some day or in
total, is 5% or more from the same build without the fault. Some cases go on for more daily builds, each with a
harmless commit, and are asked about after the last.

    noticed      `runlink why REPORT` gives the status unusual, tainted or bad
    cause first  its first suspect is the planted dataset and, for code, has exactly the faulty commits
    false alarm  in a healthy case, a report has such a status or an incident is open
    blamed       in a healthy case, a suspect is called likely

`--keep` reuses the healthy builds that it finds. Delete the folder after changing what a build records. Builds
have the default measuring budget; on a busy machine, export RUNLINK_MEASURE_SECONDS=200.
"""
