"""The exit rule that comparisons and checks share."""

import pytest

from perfboard.analysis.compare.model import BenchmarkEvent, EventKind
from perfboard.analysis.series import Verdict
from perfboard.exit_status import Exit
from tests.report.checks import check, count

WORSE, LOST = count("a"), count("a", head=None, verdict=Verdict.REMOVED, is_lost=True)
FAILING = BenchmarkEvent("b", EventKind.FAILING)
DOUBT = BenchmarkEvent("b", EventKind.SKIPPED, doubtful=True)


@pytest.mark.parametrize(
    ("found", "status"),
    [
        (check(count("a", verdict=Verdict.UNDECIDED), events=[BenchmarkEvent("b", EventKind.SKIPPED)]), Exit.CLEAN),
        (check(count("a", head=None, verdict=Verdict.REMOVED)), Exit.CLEAN),
        (check(count("a", accepted="--accept a")), Exit.CLEAN),
        (check(events=[BenchmarkEvent("b", EventKind.SKIPPED, doubtful=True, accepted="--accept b")]), Exit.CLEAN),
        (check(WORSE), Exit.REGRESSION),
        (check(LOST), Exit.REGRESSION),
        (check(WORSE, events=[DOUBT]), Exit.REGRESSION),
        (check(events=[DOUBT]), Exit.FAILED),
        (check(WORSE, events=[FAILING]), Exit.FAILED),
        (check(WORSE, problem="nothing was measured"), Exit.FAILED),
    ],
)
def test_a_failure_outranks_a_regression_which_outranks_a_doubt(found, status):
    assert found.status == found.comparison.status == status
