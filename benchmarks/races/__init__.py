"""Every Race that a module in this package defines, or lists in RACES, is found by itself."""

import importlib
import pkgutil

from benchmarks.harness import Race


def discover() -> dict[str, Race]:
    modules = [
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    values = [
        value for module in modules for value in [*vars(module).values(), *getattr(module, "RACES", ())]
    ]
    return {race.name: race for race in values if isinstance(race, Race)}
