"""Adds up the latest `meson test` of each build folder given, counting the cases inside the Check suites."""

import json
import re
import sys
from pathlib import Path

CLOSING_LINE = re.compile(r"^(\d+) passed, (\d+) failed, (\d+) skipped$", re.MULTILINE)
NOTICE = re.compile(r"^(?:Device:|Paths:|SKIPPED|skipped:) .*", re.MULTILINE)


def counts(result: str, output: str) -> tuple[int, int, int]:
    """Passed, failed and skipped. A program that fails counts as a failure whatever it printed."""
    broken = result not in ("OK", "SKIP")
    closing = CLOSING_LINE.findall(output)
    if not closing:
        return int(result == "OK"), int(broken), int(result == "SKIP")
    passed, failed, skipped = map(int, closing[-1])
    return passed, max(failed, int(broken)), skipped


def main() -> int:
    logs = [Path(folder, "meson-logs", "testlog.json").read_text() for folder in sys.argv[1:]]
    runs = [json.loads(line) for log in logs for line in log.splitlines()]
    for notice in sorted({notice for run in runs for notice in NOTICE.findall(run["stdout"])}):
        print(notice)
    passed, failed, skipped = map(sum, zip(*(counts(run["result"], run["stdout"]) for run in runs), strict=True))
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
