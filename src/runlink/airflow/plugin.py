"""Registers Runlink with Airflow."""

from airflow.plugins_manager import AirflowPlugin

from runlink.airflow._compat import internals, patches
from runlink.airflow.listener import listener
from runlink.airflow.macros import MACROS, OFFICIAL_MACROS
from runlink.airflow.state import variables
from runlink.airflow.ui import mount

patches.allow_end_from_trigger(listener)
patches.keep_official_macros(OFFICIAL_MACROS)
patches.skip_secrets_backends((variables.BATCH, variables.COLLECTED_AT, variables.PUBLIC_KEY))


class RunlinkPlugin(AirflowPlugin):
    name = "runlink"
    listeners = [listener]
    macros = MACROS
    fastapi_apps = [{"app": mount.LazyApp(), "url_prefix": mount.PREFIX, "name": "Runlink"}]
    fastapi_root_middlewares = [{"middleware": mount.AddSlash, "name": "Runlink"}]
    external_views = mount.external_views()
    global_operator_extra_links = [mount.LineageLink()]
    # Hooks report their lineage only when some plugin offers to read it.
    hook_lineage_readers = internals.hook_lineage_readers()
