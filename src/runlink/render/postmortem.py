"""The answer of `why` as the draft of a postmortem, in Markdown."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from runlink.answers.why.model import NOTHING_FOUND, Suspect, Why
from runlink.core.wording import moment, short
from runlink.lineage.audience import Affected
from runlink.render.impact import contact_in_words
from runlink.render.markup import code, escape, fenced, table

_ROWS = 50


def postmortem(answer: Why) -> str:
    subject = answer.status.name + (f".{answer.column}" if answer.column else "")
    sections = {
        "Summary": [escape(answer.summary)],
        "Likely cause": list(_cause(answer.cause)) if answer.cause else [NOTHING_FOUND],
        "Timeline": _timeline(answer),
        "Other differences": [_others(rest)] if (rest := answer.suspects[bool(answer.cause) :]) else [],
        "Impact": list(_impact(answer)),
        "Not known": ["\n".join(f"- {escape(gap)}" for gap in answer.gaps)] if answer.gaps else [],
        "Follow-up": ["\n".join(f"- [ ] {step}" for step in _follow_up(answer))],
    }
    parts = [part for title, body in sections.items() if body for part in (f"## {title}", *body)]
    return "\n\n".join([f"# Postmortem draft: {code(subject)}", *parts])


def _cause(suspect: Suspect) -> Iterator[str]:
    yield f"{code(suspect.name)}: {escape(suspect.detail)}."
    facts = [f"Path: {' → '.join(map(code, suspect.path))}"]
    if suspect.run_id:
        facts.append(f"Run: {code(suspect.run_id)}" + (f" of {code(suspect.job)}" if suspect.job else ""))
    if suspect.nature:
        facts.append(f"Kind of cause: {suspect.nature}")
    for commit in suspect.code.commits if suspect.code else ():
        facts.append(f"Made by {code(commit.sha)}, {escape(commit.author)}: {escape(commit.subject)}")
    if (change := suspect.code) and change.bad_sha:
        # A link is built from a checked host and path and quoted SHAs, so it needs no escaping.
        link = f" ([compare]({change.compare_url}))" if change.compare_url else ""
        facts.append(f"Commit: {code(change.bad_sha)}, after {code(change.good_sha or 'unknown')}{link}")
    yield "\n".join(f"- {fact}" for fact in facts)
    if suspect.code and suspect.code.diff:
        yield fenced(suspect.code.diff, "diff")
    if suspect.evidence:
        yield table(["Step", "Figure"], ((code(it.name), escape(it.text)) for it in suspect.evidence))
    if suspect.query:
        yield fenced(suspect.query, "sql")


def _timeline(answer: Why) -> list[str]:
    events = [
        (it.at, f"{code(it.name)}: {escape(it.detail)}") for it in answer.suspects if it.at and it.weight != "weak"
    ]
    if answer.last_good:
        events.append((answer.last_good.at, "Last good version"))
    rows = [(moment(time), what) for time, what in sorted(events, key=lambda event: event[0])]
    return [table(["When", "What"], rows)] if rows else []


def _others(suspects: list[Suspect]) -> str:
    rows = ((code(it.name), it.kind.replace("_", " "), it.weight, escape(it.detail)) for it in suspects)
    return table(["Dataset", "Kind", "Weight", "Difference"], rows)


def _impact(answer: Why) -> Iterator[str]:
    if answer.affected:
        yield table(["Also affected", "Kind", "Tier", "Owners"], map(_affected, answer.affected[:_ROWS]))
    if len(answer.affected) > _ROWS:
        yield f"And {len(answer.affected) - _ROWS:,} more."
    if answer.tell:
        yield f"Tell: {escape(', '.join(map(contact_in_words, answer.tell)))}."


def _affected(it: Affected) -> tuple[str, ...]:
    owners = ", ".join(owner.name for owner in it.owners)
    return code(it.name), escape(it.kind), "" if it.tier is None else str(it.tier), escape(owners)


def _follow_up(answer: Why) -> Iterator[str]:
    if cause := answer.cause:
        yield f"Confirm the cause, and fix {code(short(cause.name))}"
        if cause.at:
            since = cause.at.replace(microsecond=0).isoformat()
            command = shlex.join(["runlink", "backfill", cause.dataset, "--since", since])
            yield f"Rebuild what was made from it: {code(command)}"
    yield "Add a check that would have caught it sooner"
