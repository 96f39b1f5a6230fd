import os
import signal

import pytest

from perfboard.analysis.findings import parallel as cores

PARENT = os.getpid()
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(autouse=True)
def three(monkeypatch):
    monkeypatch.setattr(cores, "_process_count", lambda numbers: 3)


def test_answers_come_in_order_from_several_processes():
    answers = cores.parallel_map(lambda number: (number, os.getpid()), range(10))
    assert ([number for number, _ in answers], len({pid for _, pid in answers})) == (list(range(10)), 3)


def test_the_share_of_a_killed_process_is_done_again():
    def work(number):
        if number == 4 and os.getpid() != PARENT:
            os.kill(os.getpid(), signal.SIGKILL)
        return -number

    assert cores.parallel_map(work, range(7)) == [-number for number in range(7)]


def test_an_error_in_another_process_is_raised_here():
    with pytest.raises(ZeroDivisionError):
        cores.parallel_map(lambda number: 1 / (number - 1), range(3))
