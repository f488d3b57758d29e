"""The time of the simulated AWS. Tests jump it forward, and the chaos run speeds it up."""

import time


class SandboxClock:
    def __init__(self, speed: float = 1) -> None:
        self.speed = speed
        self.epoch = time.time()
        self.offset = 0.0

    def now(self) -> float:
        return self.at(time.time())

    def at(self, real: float) -> float:
        return self.epoch + (real - self.epoch) * self.speed + self.offset
