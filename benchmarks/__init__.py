"""asv's benchmarks. Each runs once for every model, backend and device of `inferpace.toml`."""

from pathlib import Path

from inferpace.asv_driver.tracking import Cells


class SuiteCells(Cells):
    root = Path(__file__).parents[1]
