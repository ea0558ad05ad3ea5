"""Run benchmarks one after another, each in a process of its own."""

import argparse
import os
import subprocess
import sys

BENCHMARKS = (
    "meters",
    "peers",
    "streams",
    "models",
    "dispatch",
    "console",
    "files",
    "interfaces",
    "incidents",
    "operations",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}")
    os.environ["OMP_NUM_THREADS"] = "1"  # for the peers too, as a worker has it
    for name in parser.parse_args().names or BENCHMARKS:
        print(f"\n# {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
