from hypothesis import given
from hypothesis import strategies as st

from runlink.catalog.patterns import Pattern, PatternIndex
from runlink.core.names import Dataset

NAMES = st.text("abB./:", min_size=1, max_size=6)
PATTERNS = st.tuples(st.sampled_from(["", "", "db#", "*#"]), st.text("abA./:*", min_size=1, max_size=4)).map("".join)


@given(st.lists(PATTERNS, max_size=30), st.lists(NAMES, min_size=1, max_size=10))
def test_the_index_finds_what_trying_each_pattern_would(texts, names):
    patterns = list(map(Pattern, texts))
    index = PatternIndex((pattern, pattern) for pattern in patterns)
    for name in (Dataset("db", name) for name in names):
        assert index.matching((name,)) == tuple(pattern for pattern in patterns if pattern.matches(name))
