"""Leaving the pods that the setting selects to finish, until their last call."""

from collections.abc import Mapping

from ..drain.safeguard import Safeguard
from ..model.selector import Selector
from ..model.verdict import Reason, Why
from ..model.view import Advice, View
from ..settings import Settings

_WAIT = Advice(wait=Why(Reason.LET_FINISH, "It matches let_finish. It is evicted if time runs short."))


class LetFinish(Safeguard):
    name = "let_finish"

    @staticmethod
    def is_on(settings: Settings) -> bool:
        return bool(settings.let_finish)

    def advise(self, view: View) -> Mapping[str, Advice]:
        selector = Selector.from_text(self.context.clients.installation.let_finish)
        return {pod.uid: _WAIT for pod in view.pods if selector.matches(pod.labels) and pod.is_working(view.now)}
