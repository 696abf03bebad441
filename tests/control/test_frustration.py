import dataclasses
import errno
import json
import subprocess
import sys

import httpx2
import pytest

from surefoot.control import FrustrationTracker, HelpRequest, Violation, ViolationType
from surefoot.core.errors import ConfigurationError

FILE, DENIED, LOOP, VAGUE = "file_not_found", "permission_denied", "intent_loop", "ambiguous_request"


def record(types, **options):
    tracker = FrustrationTracker(**options)
    return [tracker.record(Violation(kind, "failed")) for kind in types]


def test_categories():
    expected = ["resource"] * 4 + ["validation"] * 4 + ["semantic"] * 4 + ["unknown"]
    assert [kind.category for kind in ViolationType] == expected


@pytest.mark.parametrize(
    ("types", "options", "rule", "streak"),
    [
        ([LOOP, FILE, FILE, FILE], {}, "same_type", 3),
        ([DENIED, FILE, FILE, FILE], {}, "same_type", 3),
        ([FILE, DENIED, FILE, DENIED], {}, "category_saturation", 4),
        ([VAGUE, *[FILE, LOOP] * 3], {}, "oscillation", 6),
        ([FILE, FILE], {"same_type": 2}, "same_type", 2),
        ([FILE, LOOP] * 2, {"oscillation": 4}, "oscillation", 4),
    ],
)
def test_the_first_rule_that_matches_wins(types, options, rule, streak):
    *before, last = record(types, **options)
    assert not any(result.is_stuck or result.help_request for result in before)
    assert (last.is_stuck, last.rule, last.streak, last.type) == (True, rule, streak, types[-1])
    assert [violation.type for violation in last.violations] == types[-streak:]


def test_varied_failures_are_not_stuck():
    assert not any(result.is_stuck for result in record([FILE, LOOP, VAGUE] * 5))
    assert not record([FILE] * 6, same_type=9, category_saturation=9)[-1].is_stuck


def test_history_is_bounded_numbered_and_reset():
    tracker = FrustrationTracker(history=[Violation(FILE)] * 12)
    assert (tracker.is_stuck, tracker.count, tracker.check().streak) == (True, 10, 10)
    assert [violation.attempt for violation in tracker.recent_violations(2)] == [11, 12]
    assert tracker.recent_violations(0) == ()
    tracker.reset()
    assert (tracker.is_stuck, tracker.count, tracker.recent_violations()) == (False, 0, ())


def test_the_help_request_is_short_plain_text_and_survives_json():
    violation = Violation(FILE, "No such file\x1b[2J", {"path": "a.txt", "body": "x" * 10**6})
    request = FrustrationTracker(history=[violation] * 3).check().help_request
    text = str(request)
    assert all(part in text for part in ("path=a.txt", "3 times", "right path", "can be skipped"))
    assert "\x1b" not in text
    assert len(text) < 700
    assert HelpRequest(**json.loads(json.dumps(dataclasses.asdict(request)))) == request


@pytest.mark.parametrize("kind", ViolationType)
def test_every_type_has_advice(kind):
    request = record([kind] * 3)[-1].help_request
    assert request.suggestions[0] in request.render()
    assert request.can_skip == (kind.category != "semantic")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (FileNotFoundError(), FILE),
        (PermissionError(), DENIED),
        (ConnectionResetError(), "network_error"),
        (TimeoutError(), "network_error"),
        (httpx2.ReadError(""), "network_error"),
        (httpx2.ConnectTimeout(""), "network_error"),
        (MemoryError(), "resource_exhausted"),
        (ValueError(), "constraint_violation"),
        (KeyError(), "unknown"),
    ],
)
def test_errors_map_alike_as_object_class_and_name(error, kind):
    assert {ViolationType.from_error(e) for e in (error, type(error), type(error).__name__)} == {kind}


def test_an_exception_is_also_typed_by_its_bases_and_errno():
    class Gone(FileNotFoundError): ...

    assert ViolationType.from_error(Gone()) == FILE
    assert ViolationType.from_error(OSError(errno.ENOSPC, "full")) == "resource_exhausted"


def test_the_metric_counts_entries_into_the_stuck_state():
    # In its own process, because a meter provider can be set only once.
    script = """
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from surefoot.control import FrustrationTracker, Violation

reader = InMemoryMetricReader()
metrics.set_meter_provider(MeterProvider(metric_readers=[reader]))
tracker = FrustrationTracker()
for kind in ["unknown"] * 5 + ["intent_loop"] + ["unknown"] * 3:
    tracker.record(Violation(kind))
FrustrationTracker(history=tracker.recent_violations()).record(Violation("unknown"))
metric = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0]
print(metric.name, *[(point.value, point.attributes["rule"]) for point in metric.data.data_points])
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == "surefoot.control.stuck (2, 'same_type')"


def test_bad_configuration_names_the_remedy():
    with pytest.raises(ConfigurationError, match="Raise max_history"):
        FrustrationTracker(max_history=5)
    with pytest.raises(ConfigurationError, match="same_type"):
        FrustrationTracker(same_type=0)
    with pytest.raises(ConfigurationError, match="Use one of"):
        Violation("oops")
