import pytest

from tests.quality.figures.test_judge import DISCOUNT
from tests.support.history import at
from tests.support.incident import BAD, BROKEN_STG, Shop
from tests.support.measured import MeasuredShop
from tests.support.server import serving

pytestmark = pytest.mark.usefixtures("home")


def pages(*datasets):
    with serving() as server:
        return [" ".join(server.client.get("/dataset", params={"dataset": it}).text.split()) for it in datasets]


def test_the_page_of_the_model_that_made_a_check_fail_does_not_say_to_trust_it(sqlite_store):
    shop = Shop()
    shop.night("failed", sha=BAD, sql={"stg": BROKEN_STG})
    for name in ("stg", "customers"):
        shop.check(name, at(5, days=3), "passed")
    shop.save(sqlite_store)
    cause, bystander = pages("stg", "customers")
    assert ("You can trust it" in cause, "It is the likely cause of a fault" in cause) == (False, True)
    assert "1 check passed, and none failed on what it was built from. Its figures have not been" in bystander


def test_a_page_gives_the_figures_as_its_evidence(sqlite_store):
    MeasuredShop().build(edits=[DISCOUNT]).save(sqlite_store)
    source, cause, below = pages("orders", "stg", "revenue")
    assert ("You can trust it" in source, "are in line with its past" in source) == (True, True)
    assert ("Its figures are unusual" in cause, "as the sum of amount for" in cause) == (True, True)
    assert "It was built from unusual data" in below
