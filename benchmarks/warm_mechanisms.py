"""What each of `warm`'s mechanisms adds: simulated capacity without it, where it should matter.

Each search leaves a file in FOLDER and is skipped if its file is there. Compare with the whole
policy's capacity, from simulation_capacity.py.

    python benchmarks/warm_mechanisms.py FOLDER [--seed N...]
"""

import argparse
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from policies.warm.mechanisms import Mechanisms
from policies.warm.policy import Warm
from scheduler.simulation.capacity import capacity
from scheduler.simulation.scenario import load_scenario

LEARNING = "learning"
TRIALS = [
    ("noisy-neighbour", LEARNING),
    ("churn", "reuse+borrowing"),
    ("flash-crowd", "borrowing"),
    ("flash-crowd", "spares"),
    ("mixed-inputs", "deadlines"),
    ("noisy-neighbour", "moves"),
]


def capacity_without(mechanism: str, scenario: str, seed: int) -> int:
    if mechanism == LEARNING:  # It belongs to the core, which has no switches.
        off, switches = patch("policies.cost.revise", lambda *_: (1.0, 1.0)), {}
    else:
        off, switches = nullcontext(), dict.fromkeys(mechanism.split("+"), False)
    with off:
        return capacity(
            load_scenario(scenario), partial(Warm, Mechanisms(**switches)), seed
        ).streams


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", nargs="+", type=int, default=[101, 102, 103, 104, 105])
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    print("| without | scenario | capacity |\n| --- | --- | --- |")
    for scenario, mechanism in TRIALS:
        found = []
        for seed in args.seed:
            path = args.folder / f"{scenario}.without-{mechanism}.{seed}.txt"
            if not path.exists():
                path.write_text(f"{capacity_without(mechanism, scenario, seed)}\n")
            found.append(int(path.read_text()))
        print(f"| {mechanism} | {scenario} | {fmean(found):.1f} |", flush=True)


if __name__ == "__main__":
    main()
