import pytest

from trtdebug.jobs.gate.workers import Workers


@pytest.mark.parametrize("length", [0, 1, 500])
def test_each_index_is_worked_on_once(length):
    done = []
    with Workers(5) as workers:
        workers.each(done.append, range(length))
    assert sorted(done) == list(range(length))


def test_an_error_stops_the_others():
    done = []
    with pytest.raises(ZeroDivisionError), Workers(3) as workers:
        workers.each(lambda index: done.append(1 / (index - 5)), range(200_000))
    assert len(done) < 199_999
