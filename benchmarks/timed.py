"""Run a command and write what it cost: `python timed.py RESULT.json COMMAND...`.

A child's peak memory starts from its parent's, so the parent has to be a process as small as this one.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

start = time.perf_counter()
status = subprocess.run(sys.argv[2:]).returncode
wall, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
cost = {
    "status": status,
    "wall": round(wall, 3),
    "cpu": round(usage.ru_utime + usage.ru_stime, 3),
    "peak_bytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    "load": round(os.getloadavg()[0], 1),
}
Path(sys.argv[1]).write_text(json.dumps(cost))
