"""`runlink send`."""

import logging
import signal
import sys
import threading

import click
import msgspec

from runlink.cli.output import json_option, plain, print_json
from runlink.core.errors import RunlinkError
from runlink.core.settings import load_settings
from runlink.delivery import dead_letters
from runlink.delivery.outbox import Outbox, Status
from runlink.delivery.sender import Sender


@click.command()
@click.option("--follow", is_flag=True, help="Keep delivering until stopped.")
@click.option("--dead-letters", "list_dead", is_flag=True, help="List refused events, and send nothing.")
@click.option("--replay", is_flag=True, help="Send refused events again.")
@click.option("--discard", is_flag=True, help="Delete refused events, and send nothing.")
@click.option("--destination", help="List, replay or discard for this one only.")
@click.option(
    "--timeout", type=click.FloatRange(0), default=300, help="Stop after this many seconds, unless following."
)
@json_option
def send(
    follow: bool, list_dead: bool, replay: bool, discard: bool, destination: str | None, timeout: float, as_json: bool
) -> None:
    """Deliver the outbox. Exits 1 if events are still waiting, or were refused."""
    settings = load_settings()
    outbox, sender = Outbox(settings.home, settings.outbox_limit), Sender(settings)
    if list_dead + discard + (replay or follow) > 1:
        raise RunlinkError("--dead-letters and --discard each go alone.")
    if destination and not (list_dead or replay or discard):
        raise RunlinkError("--destination goes with --dead-letters, --replay or --discard.")
    try:
        chosen = _chosen(outbox, destination)
        if list_dead:
            return _list([letter for name in chosen for letter in dead_letters.read(outbox, name)], as_json)
        if discard:
            count = sum(dead_letters.discard(outbox, name) for name in chosen)
            return print_json({"discarded": count}) if as_json else print(f"Discarded {count} dead letters.")
        if not sender.destinations:
            raise RunlinkError("There is nowhere to send: `store` is none, and no `transport` is set outside Airflow.")
        for name in chosen if replay else []:
            dead_letters.replay(outbox, name)
        if follow:
            return _follow(sender, outbox)
        before = sum(each.dead_letters for each in sender.statuses())
        delivered = sender.drain(timeout)
        after = sender.statuses()
    except OSError as error:
        raise RunlinkError(f"Cannot use the outbox: {error}. Check the `home` setting.") from None
    _report(after, delivered, as_json)
    if any(each.waiting for each in after) or sum(each.dead_letters for each in after) > before:
        sys.exit(1)
    return None


def _chosen(outbox: Outbox, destination: str | None) -> list[str]:
    known = outbox.destinations()
    if destination and destination not in known:
        raise RunlinkError(f"The outbox has no destination {destination!r}. It has: {', '.join(known) or 'none'}.")
    return [destination] if destination else known


def _follow(sender: Sender, outbox: Outbox) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for name in ("runlink", "openlineage"):  # The console transport logs its events.
        logging.getLogger(name).setLevel(logging.INFO)
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    outbox.folder.mkdir(parents=True, exist_ok=True)
    doing = "Standing by for the sender of" if outbox.has_live_sender() else "Delivering"
    logging.getLogger(__name__).info("%s %s to %s.", doing, outbox.folder, " and ".join(sender.destinations))
    sender.start()
    while not stopped.wait(0.5):  # A signal that reaches another thread does not end an endless wait.
        pass
    sender.stop()


def _report(found: list[Status], delivered: dict[str, int] | None, as_json: bool) -> None:
    if as_json:
        return print_json(
            [msgspec.to_builtins(each) | {"delivered": (delivered or {}).get(each.destination, 0)} for each in found]
        )
    if delivered is None:
        print("Another sender is delivering this outbox.")
    for each in found:
        sent = "" if delivered is None else f"{delivered.get(each.destination, 0):,} delivered, "
        print(plain(f"{each.destination}: {sent}{each.waiting:,} waiting, {each.dead_letters:,} dead letters"))
        if each.waiting and each.problem:
            print(plain(f"  {each.problem}"))
    return None


def _list(letters: list[dead_letters.DeadLetter], as_json: bool) -> None:
    if as_json:
        return print_json([msgspec.to_builtins(letter) | {"event": letter.decoded()} for letter in letters])
    for letter in letters:
        print(
            plain(f"{letter.refused_at:%Y-%m-%d %H:%M:%S}  {letter.destination}  {letter.title()}\n  {letter.reason}")
        )
    return print("Send them again with --replay, or delete them with --discard." if letters else "No dead letters.")
