"""Race slopewise against its peers and print the results as Markdown."""

import argparse
import fnmatch
import sys

from benchmarks.races import discover
from benchmarks.report import geometric_mean, markdown


def main() -> None:
    races = discover()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "races", nargs="*", metavar="RACE", help="names, or patterns such as 'fit-*' (default: all)"
    )
    parser.add_argument("--list", action="store_true", help="name the races and stop")
    parser.add_argument("--skip", action="append", default=[], metavar="RACE", help="leave a race out")
    parser.add_argument("--only-ours", action="store_true", help="time and check slopewise alone")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the row counts by this")
    args = parser.parse_args()
    if unknown := [name for name in args.races + args.skip if not fnmatch.filter(races, name)]:
        parser.error(f"no race is called {unknown[0]}; see --list")
    if args.scale <= 0:
        parser.error("--scale must be positive")

    wanted, skipped = (
        [name for pattern in patterns for name in fnmatch.filter(races, pattern)]
        for patterns in (args.races or ["*"], args.skip)
    )
    chosen = [races[name] for name in wanted if name not in skipped]
    if args.list:
        print("\n".join(f"{race.name:50}{race.work}" for race in chosen))
        return
    rows = {}
    try:
        for race in chosen:
            print(race.name, file=sys.stderr)
            rows[race.work] = race.run(args.scale, args.only_ours)
        fits = [rows[race.work] for race in chosen if race.name.startswith("fit-")]
        if fits and all(row.speedup for row in fits):
            rows[f"Geometric mean of the grid's {len(fits)} fits"] = geometric_mean(fits, target=5)
    finally:  # minutes of finished races should survive Ctrl-C or a later failure
        print(markdown(rows, args.scale))


if __name__ == "__main__":
    main()
