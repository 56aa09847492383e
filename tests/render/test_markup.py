from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from runlink.core.wording import one_line
from runlink.render.markup import code, escape, fenced, table

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXTS = st.text("a1 _*`|\\<>[]()!#@&;~-+.:/\n", min_size=1, max_size=14).filter(str.strip)


@settings(max_examples=300)
@given(TEXTS, st.sampled_from([escape, code]))
@example("[x](https://example.com) <img src=x> @team", escape)
@example("a\\|b", code)
def test_text_in_a_cell_stays_that_text(text, write):
    tokens = GITHUB.parse(table(["A", "B"], [[write(text), "end"]]))
    *_, cell, last = [token for token in tokens if token.type == "inline"]
    assert last.content == "end"
    assert {child.type for child in cell.children} <= {"text", "code_inline"}
    assert "".join(child.content for child in cell.children).strip() == one_line(text).strip()
    assert not any("@" in child.content for child in cell.children if child.type == "text")


@given(TEXTS)
def test_text_stays_one_paragraph_and_code_one_block(text):
    assert [token.type for token in GITHUB.parse(escape(text))] == ["paragraph_open", "inline", "paragraph_close"]
    assert [token.type for token in GITHUB.parse(fenced(text))] == ["fence"]
