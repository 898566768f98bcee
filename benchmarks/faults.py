"""How often `report` names a simulated fault: python -m benchmarks.faults [--first-seed N].

A log counts as named only if its sick GPU has exactly the right kinds of finding and no other GPU
has any. Its healthy twin has the same card, rate and load. Limits were tuned on seeds below 100.

The published figures are those of `--first-seed 0 --seeds 20`, so they include the tuning seeds.
The logs come from a simple plant written for this test.
"""

import argparse
import tempfile
from pathlib import Path

from tests.support.faults import CASES, outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=50)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            right = {True: 0, False: 0}
            for seed, is_sick in ((seed, is_sick) for seed in seeds for is_sick in right):
                found, wanted = outcome(case, seed, is_sick, Path(folder))
                right[is_sick] += found == wanted
                if found != wanted:
                    print(f"  seed {seed}: found {found}, not {wanted}")
            print(f"{case.__name__:16} right {right[True]}, quiet {right[False]}, of {len(seeds)}")


if __name__ == "__main__":
    main()
