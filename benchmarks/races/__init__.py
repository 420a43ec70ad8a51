"""Every Race that a module in this package defines is found by itself."""

import importlib
import pkgutil

from benchmarks.harness import Race


def discover() -> dict[str, Race]:
    modules = [
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    return {race.name: race for module in modules for race in vars(module).values() if isinstance(race, Race)}
