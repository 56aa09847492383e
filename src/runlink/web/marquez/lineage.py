"""`lineage?nodeId=`: the jobs and datasets around a node."""

from collections.abc import Iterable

from fastapi import HTTPException

from runlink.core.names import Dataset
from runlink.lineage.history import History, HistoryGraph
from runlink.store.keys import Job
from runlink.store.reads.graph import Edge
from runlink.web.marquez import ids
from runlink.web.marquez.records import dataset_records, job_records
from runlink.web.marquez.shapes import GraphEdge, GraphNode, LineageGraph

MAX_JOBS = 5000


def table_lineage(history: History, node_id: str, depth: int) -> LineageGraph:
    """As in Marquez, a step leads from a job to every job that shares a dataset with it, in either direction."""
    kind, _, rest = node_id.partition(":")
    graph = history.graph()
    if kind == "job":
        datasets, jobs = set[Dataset](), {ids.find_job(history, *ids.splits(rest))}
    elif kind == "dataset":
        datasets = {ids.find_dataset(history, *ids.splits(rest))}
        jobs = {edge.job for edge in graph.edges_into(datasets) or graph.edges_from(datasets)}
    else:
        raise HTTPException(400, "`nodeId` is dataset:NAMESPACE:NAME or job:NAMESPACE:NAME.")
    edges, truncated = _walk(graph, jobs, datasets, depth)
    datasets |= _datasets_of(edges)

    arrows = {(ids.node(edge.source), ids.node(edge.job)) for edge in edges if edge.source}
    arrows |= {(ids.node(edge.job), ids.node(edge.target)) for edge in edges if edge.target}
    found = [
        *(GraphNode(ids.node(n), "DATASET", r, [], []) for n, r in dataset_records(history, datasets).items()),
        *(GraphNode(ids.node(job), "JOB", r, [], []) for job, r in job_records(history, jobs, edges).items()),
    ]
    nodes = {node.id: node for node in found}
    for arrow in (GraphEdge(*pair) for pair in sorted(arrows)):
        nodes[arrow.origin].out_edges.append(arrow)
        nodes[arrow.destination].in_edges.append(arrow)
    return LineageGraph([nodes[key] for key in sorted(nodes)], truncated)


def _walk(graph: HistoryGraph, jobs: set[Job], start: set[Dataset], depth: int) -> tuple[set[Edge], bool]:
    """Adds the jobs that it reaches to `jobs`, and returns their edges."""
    edges, visited, new_jobs = set[Edge](), set[Dataset](), set(jobs)
    for step in range(depth + 1):
        edges.update(graph.edges_of(new_jobs))
        frontier = (start | _datasets_of(edges)) - visited
        visited |= frontier
        # The catalog's edges belong to no recorded job, so they are found only from their ends.
        edges.update(graph.edges_from(frontier), graph.edges_into(frontier))
        new_jobs = {edge.job for edge in edges} - jobs
        if step == depth or len(jobs) + len(new_jobs) > MAX_JOBS or not (new_jobs or frontier):
            break
        jobs |= new_jobs
    return {edge for edge in edges if edge.job in jobs}, bool(new_jobs)


def _datasets_of(edges: Iterable[Edge]) -> set[Dataset]:
    return {name for edge in edges for name in (edge.source, edge.target) if name}
