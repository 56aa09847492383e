"""Measures a build by the real dbt-snowflake against fakesnow on loopback: python -m dev.snowflake.

They get a virtualenv of their own, because fakesnow pins another sqlglot.
"""

import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from dev.bench.harness import RUNLINK, peer_environment
from dev.cluster import free_port
from runlink.core.figures import category_key, load_figures
from tests.support.dbt import write_files
from tests.support.measuring import day

FILES = {
    "dbt_project.yml": "{name: shop, profile: shop}",
    "seeds/sales.csv": "id,sold_on,amount,weight,status,is_gift\n"
    + "".join(
        f"{n},{day(1 + n // 20)},{n % 20 + 1},0.5,{'paid' if n % 4 else 'open'},{n % 2 > 0}\n" for n in range(60)
    ),
    "models/orders.sql": """select id, sold_on::timestamp_ntz as sold_at, amount::number(9, 2) as "Net amount", weight,
        status, is_gift from {{ ref('sales') }} where status in ('paid', 'open')""",
    "models/revenue.sql": """{{ config(materialized='table') }}
        select sold_at::date as sold_on, sum("Net amount") as revenue from {{ ref('orders') }} group by 1""",
}


def build(folder: Path) -> None:
    programs, port = peer_environment("fakesnow[server]", "dbt-snowflake", "dbt-core<1.12"), free_port()
    target = {"type": "snowflake", "account": "fakesnow", "user": "fake", "password": "snow", "threads": 1}
    target |= {"database": "shop", "schema": "main", "host": "127.0.0.1", "port": port, "protocol": "http"}
    write_files(folder, FILES | {"profiles.yml": json.dumps({"shop": {"target": "dev", "outputs": {"dev": target}}})})
    env = os.environ | {
        "RUNLINK_HOME": str(folder / "home"),
        "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
        "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",  # It would ask the clouds' metadata services.
    }
    with subprocess.Popen([programs / "fakesnow", "-s", "-p", str(port)], env=env, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not is_listening(port):
                time.sleep(0.2)
            command = [RUNLINK, "dbt", "run", "--executable", programs / "dbt", "--", "build"]
            subprocess.run(command, cwd=folder, env=env, check=True)
        finally:
            server.terminate()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        build(Path(scratch))
        figures = load_figures(Path(scratch, "target"))
    orders, revenue = figures["model.shop.orders"], figures["model.shop.revenue"]
    assert orders.days.sums == {"Net amount": [210] * 3, "WEIGHT": [10] * 3, "IS_GIFT": [10] * 3}, orders
    assert orders.columns["STATUS"].categories == {category_key("paid"): 45, category_key("open"): 15}, orders
    assert (revenue.time_column.chosen_by, revenue.days.sums) == ("lineage", {"REVENUE": [210] * 3}), revenue
    print(f"The figures of {len(figures)} tables are right.")
