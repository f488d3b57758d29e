import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_drainer.aws.coverage import why_not_ours
from node_drainer.model.clock import span
from node_drainer.model.selector import Selector
from node_drainer.settings import InvalidInput, Settings, validated

REQUIRED = {"cluster_name": "prod", "auto_scaling_groups": "a,b"}
GROUP_ARN = "arn:aws-cn:autoscaling:cn-north-1:123456789012:autoScalingGroup:1-2:autoScalingGroupName/b"


def settings(**values):
    return validated(Settings, REQUIRED | values, "invalid settings")


@pytest.mark.parametrize(
    "groups",
    ["a, b", " a ,b, ", ["a", "b", "a"], '["a", "b"]', "\ufeffa,b\r\n", f"a,{GROUP_ARN}", "'a,b'", "a\r\nb"],
)
def test_groups_as_people_type_them(groups):
    assert settings(auto_scaling_groups=groups).auto_scaling_groups == ("a", "b")


@pytest.mark.parametrize("written", ["90m", "1h30m", "1h 30m", "1.5h", "5400s", "1H30M", " 90m\r", '"90m"'])
def test_durations_as_people_type_them(written):
    assert settings(drain_timeout=written).drain_timeout == 5400


@pytest.mark.parametrize(("written", "meant"), [("True", True), ("FALSE", False), (" false\r", False), (False, False)])
def test_switches_as_people_type_them(written, meant):
    assert settings(enabled=written).enabled is meant


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("skip_groups", "\u201cci-*\u201d"),
        ("skip_groups", "ci-* gpu-*"),
        ("skip_groups", ["ci-*, gpu-*"]),
        ("skip_groups", "-ci-*"),
        ("group_tags", "team=web env=prod"),
        ("group_tags", "-team=web"),
    ],
)
def test_a_slip_that_would_match_no_group_is_refused(name, written):
    with pytest.raises(InvalidInput, match=f"{name}: .* is not a"):
        validated(Settings, {"cluster_name": "prod", name: written}, "invalid settings")


@pytest.mark.parametrize("written", ["web[1]", ["web[1]"], "[web[1]]"])
def test_only_stars_and_question_marks_are_special_in_a_group_to_skip(written):
    chosen = Settings(cluster_name="prod", skip_groups=written)
    groups = [
        {"AutoScalingGroupName": name, "Tags": [{"Key": "kubernetes.io/cluster/prod"}]} for name in ("web1", "web[1]")
    ]
    assert [bool(why_not_ours(chosen, each)) for each in groups] == [False, True]


def test_a_group_to_skip_may_be_given_by_its_arn():
    assert Settings(cluster_name="prod", skip_groups=[GROUP_ARN, "ci-*"]).skip_groups == ("b", "ci-*")


def test_a_cluster_arn_stands_for_its_name():
    assert settings(cluster_name="arn:aws:eks:us-east-1:123456789012:cluster/prod").cluster_name == "prod"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"drain_timeout": "3600"}, "drain_timeout: '3600' is not a duration; give it a unit"),
        ({"drain_timeout": 3600}, "give it a unit"),
        ({"drain_timeout": 10**400}, "give it a unit"),
        ({"drain_timeout": "9" * 400 + "s"}, "out of range"),
        ({"drain_timeout": "29s"}, "choose from 30s to 47h"),
        ({"drain_timeout": "48h"}, "choose from 30s to 47h"),
        ({"drain-timeuot": "1h"}, "did you mean drain_timeout?"),
        ({"cluster_access": "auto"}, "'automatic', 'access-entry' or 'manual', not 'auto'"),
        ({"keep_available": "maybe"}, "keep_available: write auto, true or false"),
        ({"alarm_email": "ann@example.com, bob@example.com"}, "is not one e-mail address"),
        ({"alarm_email": "on-call"}, "like on-call@example.com"),
        ({"enabled": "maybe"}, "enabled: write true or false"),
        ({"auto_scaling_groups": " , "}, "name at least one"),
        ({"auto_scaling_groups": "eks-*"}, "without wildcards"),
        ({"auto_scaling_groups": "a," * 5000}, "longer than 4096 characters"),
        ({"cluster_name": "my cluster"}, "is not an EKS cluster name"),
        ({"skip_pods": "app=a b"}, "is not a label selector"),
        ({"skip_pods": "app=a,"}, "is not a label selector"),
    ],
)
def test_a_bad_setting_names_the_fix(values, message):
    with pytest.raises(InvalidInput) as raised:
        settings(**values)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@given(st.integers(30, 47 * 3600))
def test_settings_survive_the_trip_to_the_function(seconds):
    chosen = settings(drain_timeout=span(seconds))
    assert chosen.drain_timeout == seconds
    assert Settings.model_validate(chosen.written()) == chosen


@pytest.mark.parametrize(
    ("text", "selected"),
    [
        ("app=a", True),
        ("app == a, tier", False),
        ("app!=a", False),
        ("tier!=a", True),
        ("app in (b, a),!tier", True),
        ("app notin (a,b)", False),
        ("example.com/empty=", True),
    ],
)
def test_selectors_mean_what_they_do_in_kubectl(text, selected):
    assert Selector.from_text(text).matches({"app": "a", "example.com/empty": ""}) is selected
