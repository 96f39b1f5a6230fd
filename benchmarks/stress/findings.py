"""Collects the figures and the faults that the parts of the stress test report."""


class Findings:
    def __init__(self) -> None:
        self.faults: list[str] = []

    def say(self, line: str) -> None:
        print(f"  {line}", flush=True)

    def require(self, condition: object, fault: str) -> bool:
        if not condition:
            self.faults.append(fault)
            self.say(f"FAULT: {fault}")
        return bool(condition)
