"""Finds the manual's fenced blocks, and runs those that are for a shell.

A test takes a block with `example(PAGE, HEADING)`, written with literal arguments: test_pages.py reads those calls to
tell that no block is left out.
"""

import doctest
import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt

from dev.story import CHECKOUT

PAGES = {path.stem: path for path in [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]}
BASH = ["bash", "-e", "-o", "pipefail", "-c"]
RUN_ID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


@dataclass(frozen=True)
class Block:
    page: str
    heading: str
    language: str
    text: str

    def using(self, ours):
        """With the test's own hosts and paths. Each must be there, so an edited page never reaches a real one."""
        text = self.text
        for theirs, mine in ours.items():
            assert theirs in text, f"{self.page}, {self.heading}: the example no longer holds {theirs!r}"
            text = text.replace(theirs, str(mine))
        return replace(self, text=text)

    @property
    def commands(self):
        return re.findall(r"^\$ (.*)", self.text, re.MULTILINE) or self.text.splitlines()

    def run(self, code=0, varying=RUN_ID, **options):
        """Run the commands, and hold them to the output that the page shows, if it shows any."""
        printed = shell("\n".join(self.commands), code, **options)
        if self.language == "console" and _lines(self.text, varying):
            self.assert_shows(printed, varying)
        return printed

    def assert_shows(self, printed, varying=RUN_ID):
        """A line that ends in ⋮ stands for any number of lines."""
        shown, printed = re.sub(".*⋮\n", "...", _lines(self.text, varying)), _lines(printed, varying)
        if not doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS):
            assert printed == shown, f"{self.page}, {self.heading}: the output is now\n{printed}"

    def execute(self, **given):
        """Run Python, and return its names."""
        exec(compile(self.text, f"{self.page}: {self.heading}", "exec"), given)
        return given

    def environment(self):
        """The variables that the commands export."""
        listed = shell(f"{self.text}\nenv -0", env={"PATH": os.environ["PATH"]})
        return {k: v for k, _, v in (entry.partition("=") for entry in listed.split("\0")) if f" {k}=" in self.text}


def blocks(page):
    heading, tokens = "", MarkdownIt().parse(PAGES[page].read_text())
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[position + 1].content
        elif token.type in ("fence", "code_block"):
            yield Block(page, heading, token.info, token.content)


def example(page, heading, clue=""):
    """The block under the heading that starts so. Where there are several, `clue` is its language or a part of it."""
    under = [block for block in blocks(page) if block.heading.startswith(heading)]
    found = [block for block in under if block.language == clue] or [block for block in under if clue in block.text]
    assert len(found) == 1, f"{page}, {heading}: {len(found)} blocks match {clue!r}"
    return found[0]


def shell(script, code=0, **options):
    """What a terminal would show."""
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run([*BASH, script], timeout=300, **options)
    assert done.returncode == code, f"{script}\n{done.stdout}"
    return done.stdout


@contextmanager
def served(*commands):
    """Run commands that end in `runlink serve`, on a free port. Gives the line that it prints, and its URL."""
    *before, serve = commands
    script = "\n".join([*before, f"exec env {serve} --port 0"])
    with subprocess.Popen([*BASH, script], stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+", line)
            yield line, url
        finally:
            process.kill()


def _lines(text, varying):
    kept = (line.rstrip() for line in re.sub(varying, "_", text).splitlines() if not line.startswith("$ "))
    return "".join(f"{line}\n" for line in kept if line)
