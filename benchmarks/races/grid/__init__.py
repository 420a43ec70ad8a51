"""A grid of sizes, forms and interfaces. No cell should be behind its fastest peer."""

from benchmarks.races.grid import fits, uses

RACES = [*fits.RACES, *uses.RACES]
