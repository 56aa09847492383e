"""Events as the objects that openlineage-python's transports and transformers expect."""

import json
from typing import Any

from openlineage.client import event_v2
from openlineage.client.facet_v2 import parent_run

from runlink.delivery.destinations.base import Refused

Event = event_v2.RunEvent | event_v2.JobEvent | event_v2.DatasetEvent


class _Fields(dict[str, Any]):
    """JSON whose keys are attributes too, so that every facet keeps all its fields, known to the client or not."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def typed_event(data: bytes) -> Event:
    try:
        return _event(json.loads(data, object_hook=_Fields))
    except (ValueError, TypeError, AttributeError) as error:
        raise Refused(f"Not an OpenLineage event: {error!r}") from None


def _event(event: Any) -> Event:
    common = {"eventTime": event.eventTime, "producer": event.producer}
    if "job" not in event:
        return event_v2.DatasetEvent(dataset=event_v2.StaticDataset(**_named(event.dataset)), **common)
    common |= {
        "job": event_v2.Job(**_named(event.job)),
        "inputs": [
            event_v2.InputDataset(**_named(each), inputFacets=each.get("inputFacets"))
            for each in event.get("inputs", [])
        ],
        "outputs": [
            event_v2.OutputDataset(**_named(each), outputFacets=each.get("outputFacets"))
            for each in event.get("outputs", [])
        ],
    }
    if "run" not in event:
        return event_v2.JobEvent(**common)
    facets = event.run.get("facets")
    if facets and "parent" in facets:
        facets["parent"] = _parent(facets["parent"])
    kind = event_v2.RunState(event.eventType) if "eventType" in event else None
    return event_v2.RunEvent(run=event_v2.Run(event.run.runId, facets), eventType=kind, **common)


def _named(fields: Any) -> dict[str, Any]:
    return {"namespace": fields.namespace, "name": fields.name, "facets": fields.get("facets")}


def _parent(fields: Any) -> parent_run.ParentRunFacet:
    """Kafka's transport keeps a run tree in one partition only if this facet has its own class."""
    facet = parent_run.ParentRunFacet(run=fields.run, job=fields.job, root=fields.get("root"))
    facet._producer, facet._schemaURL = fields._producer, fields._schemaURL
    return facet
