import threading
import time
from itertools import count

import numba
import numpy as np
import pytest

from kernelsight.relay import relay


@pytest.fixture(autouse=True, params=[1, 2, 8])
def _threads(request, monkeypatch):
    monkeypatch.setattr(numba, "get_num_threads", lambda: request.param)
    before = threading.active_count()
    yield
    assert threading.active_count() <= before


def test_it_keeps_the_order_and_its_distance_at_any_pace():
    pauses, drawn, stepped = np.random.default_rng(0).exponential(3e-4, (3, 100)), [], []

    def stage(log, pause, number):
        time.sleep(pause[number])
        log.append(number)
        return number

    items = (stage(drawn, pauses[0], number) for number in range(100))
    for expected, number in enumerate(relay(lambda number: stage(stepped, pauses[1], number), items)):
        time.sleep(pauses[2, number])
        assert number == expected and stepped[-1] <= number + 1 and drawn[-1] <= number + 6
    assert stepped == drawn == list(range(100))


@pytest.mark.parametrize("in_step", [False, True])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_comes_after_the_results_before_it(in_step, error):
    def check(number):
        if number == 5:
            raise error
        return number

    found = []
    with pytest.raises(error):
        for number in relay(check, count()) if in_step else relay(int, map(check, count())):
            found.append(number)
    assert found == [0, 1, 2, 3, 4]


def test_it_can_be_empty_or_left_early():
    assert list(relay(str, [])) == []
    assert next(relay(str, count())) == "0"
