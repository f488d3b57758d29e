"""What an eviction does to a Job."""

from dataclasses import dataclass, field

from .notes import Notes
from .wire import Json


@dataclass(frozen=True)
class LostJobs(Notes):
    key = "jobs"
    # By the title of each Job that lost a pod, whether it fails for that.
    fails: dict[str, bool] = field(default_factory=dict)


def fails_on_eviction(job: Json) -> bool:
    """An evicted pod counts as failed, unless the Job's policy says otherwise."""
    spec = job["spec"]
    for rule in spec.get("podFailurePolicy", {}).get("rules", ()):
        if any(each["type"] == "DisruptionTarget" for each in rule.get("onPodConditions") or ()):
            if rule["action"] != "Count":
                return bool(rule["action"] != "Ignore")
            break
    if spec.get("backoffLimitPerIndex") == 0:
        return True
    return bool(job.get("status", {}).get("failed", 0) >= spec.get("backoffLimit", 6))
