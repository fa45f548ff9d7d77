import time

import pytest

from trtdebug.jobs.gate.turns import Turns
from trtdebug.jobs.gate.workers import Workers


@pytest.mark.parametrize("most_waiting", [0, 3, 1000])
def test_every_item_is_served_once_and_alone_and_few_are_left_waiting(most_waiting):
    offered, serving, served, backlogs, results = [], [], [], [], []

    def serve(item):
        serving.append(item)
        time.sleep(0.0002)
        backlogs.append(len(offered) - len(served))
        assert serving == [item]
        served.append(serving.pop())
        return -item

    turns = Turns(serve, most_waiting, exclusive=True)
    with Workers(4) as workers:
        workers.each(lambda item: offered.append(item) or results.extend(turns.offer(item)), range(300))
    assert sorted(-result for result in results + turns.serve_waiting()) == list(range(300))
    assert max(backlogs) <= 2 * (most_waiting + 4)
