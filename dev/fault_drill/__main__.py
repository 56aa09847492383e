import argparse
import importlib
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dev import fault_drill
from dev.fault_drill.cases import Case
from dev.fault_drill.projects import PROJECTS
from dev.fault_drill.scoring import Score, run
from dev.fault_drill.workspace import Workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=fault_drill.__doc__, formatter_class=argparse.RawTextHelpFormatter)
    sets = sorted(path.stem.removeprefix("set_") for path in Path(__file__).parent.glob("sets/set_*.py"))
    parser.add_argument("--set", choices=sets, nargs="+", default=["1"])
    parser.add_argument("--project", choices=PROJECTS)
    parser.add_argument("--only", metavar="NAME", action="append", help="a case to run; may be repeated")
    parser.add_argument("--keep", metavar="DIR", type=Path, help="keep each case's files in DIR/PROJECT/NAME")
    parser.add_argument("--rescore", action="store_true", help="only ask again, on what --keep holds")
    parser.add_argument("--jobs", type=int, default=len(PROJECTS), help="projects to run at once")
    args = parser.parse_args()
    cases = [
        case
        for name in args.set
        for case in importlib.import_module(f"dev.fault_drill.sets.set_{name}").CASES
        if args.project in (None, case.project) and (not args.only or case.name in args.only)
    ]
    if not cases:
        parser.error("no case matches")
    if args.rescore and not args.keep:
        parser.error("--rescore needs --keep")
    if not shutil.which("faketime"):
        parser.error("faketime is missing: apt-get install faketime")

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        root = (args.keep or Path(scratch)).resolve()
        groups = [own for name in PROJECTS if (own := [case for case in cases if case.project == name])]
        scores = [score for part in pool.map(lambda own: _run(own, root, args.rescore), groups) for score in part]
    print()
    for mark in ("noticed", "cause first", "false alarm", "blamed"):
        marks = [score.marks[mark] for score in scores if mark in score.marks]
        print(f"{mark:12} {sum(marks)} of {len(marks)}")
    print(f"{'not counted':12} {sum(not score.marks for score in scores)}")


def _run(cases: list[Case], root: Path, rescore: bool) -> list[Score]:
    scores = []
    for score in run(Workspace(PROJECTS[cases[0].project], root), cases, rescore):
        marks = ", ".join(f"{mark} {'yes' if value else 'no'}" for mark, value in score.marks.items())
        print(f"{score.case.project:8}{score.case.name:30}{marks or 'not counted':30}{score.detail}", flush=True)
        scores.append(score)
    return scores


if __name__ == "__main__":
    main()
