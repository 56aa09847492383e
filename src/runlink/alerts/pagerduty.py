"""Opens and resolves PagerDuty incidents.

Apprise only reads the URL. The releases that Airflow's constraints pin cannot resolve, and would page on recovery.
"""

import requests
from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP, NotifyPagerDuty

_MAX_SUMMARY = 1024


def page(service: NotifyPagerDuty, incident: str, title: str, body: str, *, recovered: bool) -> bool:
    """Whether PagerDuty took the event."""
    about = {
        "summary": title[:_MAX_SUMMARY],
        "severity": service.severity or "critical",
        "source": service.source,
        "component": service.component,
        "group": service.group,
        "class": service.class_id,
        "custom_details": service.details | {"message": body},
    }
    event = {
        "routing_key": service.integration_key,
        "dedup_key": incident,
        "event_action": "resolve" if recovered else "trigger",
        "payload": {key: value for key, value in about.items() if value},
        "links": [{"href": service.click}] if service.click else [],
    }
    try:
        url = PAGERDUTY_API_LOOKUP[service.region_name]
        return requests.post(url, json=event, timeout=service.request_timeout, verify=service.verify_certificate).ok
    except requests.RequestException:
        return False
