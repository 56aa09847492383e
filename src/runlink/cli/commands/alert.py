"""`runlink alert`."""

import sys
from datetime import datetime

import click

from runlink.alerts import Notice, alerts
from runlink.alerts.channels import Channels
from runlink.cli.output import at_option, json_option, print_json
from runlink.core.settings import load_settings

_COLOURS = {"sent": "green", "failed": "red", "planned": "cyan", "unreachable": "yellow"}


@click.command()
@click.option("--dry-run", is_flag=True, help="Print the messages, and send none.")
@at_option
@json_option
def alert(dry_run: bool, at: datetime | None, as_json: bool) -> None:
    """Tell owners of missed deadlines, bad tier-0 data and breaking schema changes. Exits 1 if a message failed."""
    settings = load_settings()
    notices = alerts(settings, Channels(settings.home), at, dry_run=dry_run)
    if as_json:
        print_json(notices)
    else:
        click.echo("\n".join(map(_in_words, notices)) or "Nothing new to tell.")
    sys.exit(any(notice.status == "failed" for notice in notices))


def _in_words(notice: Notice) -> str:
    status = "not sent" if notice.status == "unreachable" else notice.status
    heading = f"{click.style(status, fg=_COLOURS[notice.status])} to {notice.to}: {notice.title}"
    body = notice.body.splitlines() if notice.status != "sent" else []
    return "\n  ".join(filter(None, [heading, *body, notice.error]))
