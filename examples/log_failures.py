#!/usr/bin/env python3
"""An exec handler that appends a line to a file for each job that fails for good.

[[handlers]]
type = "exec"
name = "failures"
command = ["python3", "examples/log_failures.py", "failures.jsonl"]
states = ["error"]
"""

import json
import os
import sys


def main(path: str) -> None:
    with open(path, "a", encoding="utf-8") as log:
        for line in sys.stdin.buffer:
            event = json.loads(line)
            failure = {key: event[key] for key in ("date", "id", "topic")}
            print(json.dumps(failure | {"error": event["err"]["error"]}), file=log, flush=True)
            # Relayer forgets an event once it is acknowledged, so save it first.
            os.fsync(log.fileno())
            print("ok", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
