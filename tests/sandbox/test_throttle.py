import pytest

from reducer.sandbox.throttle import Throttle


@pytest.mark.parametrize(
    ("slowdown", "settles_at"),
    [(lambda width: width**1.35, 1), (lambda width: max(1, width / 4), 4), (lambda width: max(1, width / 2), 2)],
    ids=["four are six times slower each", "room for four", "room for two"],
)
def test_it_settles_where_throughput_stops_growing(slowdown, settles_at):
    throttle = Throttle(1)
    for number in range(200):
        work = 20 + number % 7
        throttle.record(0.2 * work * slowdown(throttle.width), work, throttle.width - 1)
    assert throttle.width == settles_at


def test_a_short_search_starts_no_second_builder():
    throttle = Throttle(1)
    for _ in range(100):
        throttle.record(0.3, 20, 0)
    assert throttle.width == 1
