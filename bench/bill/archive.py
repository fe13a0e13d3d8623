"""What is behind the tools: a job's records, and a log of who was given which."""

from pathlib import Path

from jobs import JOBS

LOG = "calls.log"


class Archive:
    def __init__(self, job: str, folder: Path) -> None:
        self._records = {need.record.name: need.record for need in JOBS[job]}
        self._log = folder / LOG

    def fetch(self, record: str) -> str:
        with self._log.open("a") as log:
            print(record, file=log)
        return self._records[record].text


def repeated_calls(folder: Path) -> int:
    log = folder / LOG
    calls = log.read_text().split() if log.exists() else []
    return len(calls) - len(set(calls))
