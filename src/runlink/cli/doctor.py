"""`runlink doctor`."""

import typer
from rich.text import Text

from runlink.answers.doctor import examine
from runlink.cli.output import AsJson, console, plain, print_json

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "problem": ("✗", "red")}


def doctor(as_json: AsJson = False) -> None:
    """Check the set-up, and name the fix for each fault. Exits 1 on a problem, but not on a warning."""
    findings = examine()
    if as_json:
        print_json(findings)
    else:
        width = max(len(finding.check) for finding in findings)
        lines = []
        for finding in findings:
            lines.append(Text.assemble(_MARKS[finding.status], plain(f" {finding.check:<{width}}  {finding.detail}")))
            if finding.fix:
                lines.append(Text(plain(f"  {'':<{width}}  Fix: {finding.fix}"), "bold"))
        console().print(Text("\n").join(lines), soft_wrap=True)
    if any(finding.status == "problem" for finding in findings):
        raise typer.Exit(1)
