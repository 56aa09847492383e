"""`runlink check`, whole process, on 2,000 real models of which 10 have changed. There is no peer to time."""

import json
import random
import subprocess
import tempfile
from pathlib import Path

from dev.bench.dbt_projects import write_project
from dev.bench.harness import RUNLINK, median_seconds, report

MODELS = 2016
CHANGED = 10
REPEATS = 3


def write_head(base: Path, head: Path) -> None:
    """Ten models lose their first column or gain a filter, and the whole project is compiled for another schema."""
    manifest = json.loads((base / "manifest.json").read_bytes())
    catalog = json.loads((base / "catalog.json").read_bytes())["nodes"]
    models = sorted(key for key in catalog if key.startswith("model.") and manifest["nodes"][key].get("compiled_code"))
    for number, key in enumerate(random.Random(0).sample(models, CHANGED)):
        node, (first, *others) = manifest["nodes"][key], catalog[key]["columns"]
        kept, where = (", ".join(others), "") if number % 2 else ("*", f" where {first} is not null")
        for code in ("raw_code", "compiled_code"):
            node[code] = f"select {kept} from (\n{node[code]}\n) as edited{where}"
    text = json.dumps(manifest)
    for schema in {node["schema"] for key, node in manifest["nodes"].items() if key.startswith("model.")}:
        text = text.replace(f'"{schema}"', f'"{schema}_pr"').replace(f'"{schema}\\"', f'"{schema}_pr\\"')
    head.mkdir()
    (head / "manifest.json").write_text(text)


def check(base, head, home):
    command = [RUNLINK, "check", "--base", base, "--head", head, "--protect", "*__general_ledger", "--json"]
    done = subprocess.run(command, env={"RUNLINK_HOME": str(home)}, capture_output=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    assert len({change["node"] for change in json.loads(done.stdout)["changes"]}) >= CHANGED


def main():
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        base, head = write_project(scratch / "base", MODELS), scratch / "head"
        write_head(base, head)
        cold = median_seconds(lambda: check(base, head, tempfile.mkdtemp(dir=scratch)), REPEATS)
        report(f"check, {MODELS:,} models with {CHANGED} changed, no cache", cold, "s", target="3 s")
        warm = median_seconds(lambda: check(base, head, scratch / "home"), REPEATS)
        report(f"check, {MODELS:,} models with {CHANGED} changed, cached", warm, "s")


if __name__ == "__main__":
    main()
