"""A plan fits one screen, and ends with what blocks."""

from rich.console import Console

from node_drainer_cli.views.plans import plan


def problem(reason, subject, message="It is so.", severity="warning", routine=False):
    pods = {"pods": ["shop/a"], "pod_count": 1}
    return {"severity": severity, "reason": reason, "subject": subject, "message": message, "routine": routine} | pods


def lines(answer, everything=False):
    console = Console(width=80, color_system=None)
    with console.capture() as captured:
        console.print(plan(answer, everything))
    return [line.rstrip() for line in captured.get().splitlines()]


NODE = {"node": "ip-10-0-0-1.ec2.internal", "instance_id": "i-0123456789abcdef0", "counts": {"blocked": 1}, "room": {}}
ANSWER = {
    "ok": False,
    "problems_omitted": 0,
    "settings": {},
    "results": [NODE] * 6,
    "problems": [
        problem("budget-never-allows", "PodDisruptionBudget shop/db", "Relax it.", "blocker"),
        *(problem("no-room", f"Deployment shop/big-{n}", f"It needs {n}.") for n in range(9)),
        *(problem("single-node", f"Deployment shop/app-{n}", routine=True) for n in range(32)),
    ],
}


def test_routine_notes_are_counted_and_blockers_come_last():
    shown = lines(ANSWER)
    assert len(shown) <= 24
    assert "Routine: 32 with one replica. --all lists them." in shown
    assert shown[-3:] == ["blocker PodDisruptionBudget shop/db (budget-never-allows)", "  Relax it.", "  Pods: shop/a"]


def test_every_finding_is_listed_on_request():
    shown = "\n".join(lines(ANSWER, everything=True))
    assert all(each["subject"] in shown for each in ANSWER["problems"])
