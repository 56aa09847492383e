"""`runlink alert`."""

from typing import Annotated

import typer

from runlink.answers.alerts import Notice, alerts
from runlink.answers.alerts.channels import Channels
from runlink.cli.output import AsJson, At, print_json
from runlink.core.settings import load_settings

_COLOURS = {"sent": "green", "failed": "red", "planned": "cyan"}


def alert(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the messages, and send none.")] = False,
    at: At = None,
    as_json: AsJson = False,
) -> None:
    """Tell owners of missed deadlines, bad tier-0 data and breaking schema changes. Exits 1 if a message failed."""
    settings = load_settings()
    notices = alerts(settings, Channels(settings.home), at, dry_run=dry_run)
    if as_json:
        print_json(notices)
    else:
        typer.echo("\n".join(map(_in_words, notices)) or "Nothing new to tell.")
    raise typer.Exit(any(notice.status == "failed" for notice in notices))


def _in_words(notice: Notice) -> str:
    heading = f"{typer.style(notice.status, fg=_COLOURS[notice.status])} to {notice.to}: {notice.title}"
    body = notice.body.splitlines() if notice.status != "sent" else []
    return "\n  ".join(filter(None, [heading, *body, notice.error]))
