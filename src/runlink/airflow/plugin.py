"""Registers Runlink with Airflow."""

from airflow.plugins_manager import AirflowPlugin

from runlink.airflow import compat, official, web
from runlink.airflow.links import LineageLink
from runlink.airflow.listener import listener
from runlink.airflow.macros import MACROS, OFFICIAL_MACROS

compat.allow_end_from_trigger(listener)
official.keep_macros(OFFICIAL_MACROS)


class RunlinkPlugin(AirflowPlugin):
    name = "runlink"
    listeners = [listener]
    macros = MACROS
    fastapi_apps = web.fastapi_apps()
    fastapi_root_middlewares = web.root_middlewares()
    external_views = web.external_views()
    global_operator_extra_links = [LineageLink()]
    # Hooks report their lineage only when some plugin offers to read it.
    hook_lineage_readers = [compat.hook_lineage.HookLineageReader]
