"""Race slopewise against its peers and print the results as Markdown."""

import argparse
import sys

from benchmarks.races import discover
from benchmarks.report import markdown


def main() -> None:
    races = discover()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE", help="the races to run (default: all)")
    parser.add_argument("--list", action="store_true", help="name the races and stop")
    parser.add_argument("--skip", action="append", default=[], metavar="RACE", help="leave a race out")
    parser.add_argument("--only-ours", action="store_true", help="time and check slopewise alone")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the row counts by this")
    args = parser.parse_args()
    if unknown := [name for name in args.races + args.skip if name not in races]:
        parser.error(f"no race is called {unknown[0]}; choose from {', '.join(races)}")
    if args.scale <= 0:
        parser.error("--scale must be positive")

    chosen = [races[name] for name in args.races or races if name not in args.skip]
    if args.list:
        print("\n".join(f"{race.name:20}{race.work}" for race in chosen))
        return
    rows = {}
    try:
        for race in chosen:
            print(race.name, file=sys.stderr)
            rows[race.work] = race.run(args.scale, args.only_ours)
    finally:  # minutes of finished races should survive Ctrl-C or a later failure
        print(markdown(rows, args.scale))


if __name__ == "__main__":
    main()
