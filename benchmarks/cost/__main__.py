import argparse
import json
import os
import platform
import resource
import tempfile
from pathlib import Path

from benchmarks import cost
from benchmarks.cost import measure, processes, report


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=cost.__doc__)
    parser.add_argument("--json", type=Path, help="write the figures to this file too")
    parser.add_argument("--quick", action="store_true", help="run a third of the rounds")
    options = parser.parse_args()

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 4096:  # Each of a thousand runs has a socket.
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096 if hard < 0 else min(4096, hard), hard))
    contestants = measure.installed()
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    with tempfile.TemporaryDirectory() as folder, processes.server(folder) as url:
        setting = contestants, url, folder, 3 if options.quick else 1
        figures = {
            "machine": f"{system}, Python {platform.python_version()}",
            "versions": measure.versions(contestants),
            "packages": {one.name: len(measure.packages(one.requirements)) for one in contestants},
            "cases": measure.running(*setting) | measure.starting(*setting),
            "scale": measure.at_scale(url, folder),
        }
    print(report.markdown(figures))
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(figures, indent=1) + "\n", encoding="utf-8")


main()
