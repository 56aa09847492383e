import json

from runlink.mcp.abridge import abridged


def test_a_small_answer_loses_only_its_empty_values():
    assert json.loads(abridged({"name": "a", "tier": 0, "good": False, "owners": [], "url": None}, 100)) == {
        "name": "a",
        "tier": 0,
        "good": False,
    }


def test_a_large_answer_keeps_the_start_of_each_list_and_says_how_to_get_more():
    text = abridged({"datasets": [f"table_{number}" for number in range(5000)], "sql": "x" * 50_000}, 4000)
    cut = json.loads(text)
    *kept, rest = cut["answer"]["datasets"]
    assert len(text) <= 4000 and "kilobytes" in cut["cut"]
    assert (kept[0], rest) == ("table_0", f"and {5000 - len(kept):,} more")
