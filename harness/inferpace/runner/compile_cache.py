"""The caches of compiled code, private to a run: empty for a cold start, kept for a slow one."""

import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from inferpace.cells import Cell

SLOW_COMPILE = 3.0
"""The seconds from which a compile is not repeated in every process."""
WORTHWHILE_SHARE = 0.5
"""The share of a cold compile's time that one from the runtime's cache may take to be of use."""

_DRIVER_CACHES = (
    "CUDA_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
    "NEO_CACHE_DIR",  # Intel's GPUs
    "OPENCV_OPENCL_CACHE_DIR",
    "POCL_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "__GL_SHADER_DISK_CACHE_PATH",  # NVIDIA's Vulkan driver
    "cl_cache_dir",  # Intel's GPUs, in older drivers
)
"""These caches are on by default, and would make every start but the very first a warm one."""


def driver_variables(folder: Path) -> dict[str, str]:
    """The environment variables that send the caches of drivers and compilers to a folder."""
    return dict.fromkeys(_DRIVER_CACHES, str(folder))


def _has_files(folder: Path) -> bool:
    """Whether anything was written below a folder."""
    return any(path.is_file() and path.stat().st_size for path in folder.rglob("*"))


class CompileCache:
    """What one cell's compiles leave for its later processes."""

    def __init__(self, folder: Path) -> None:
        self.models = folder / "models"
        """For the runtime's cache of compiled models, which is only used when asked for."""
        self.models.mkdir(parents=True)
        self.drivers: Path | None = None
        """What the drivers cached during a slow compile. None: every process starts cold."""
        self.has_model = False
        """Whether a warm start is quicker through `models`."""
        self.was_tried = False
        """Whether a slow compile has had its chance to fill it."""

    def new_driver_cache(self) -> Path:
        """An empty folder, for a cold start."""
        return Path(tempfile.mkdtemp(dir=self.models.parent))

    def keep(self, drivers: Path, *, has_model: bool) -> None:
        """Let later processes start from what a slow compile has left, if it left anything."""
        self.was_tried = True
        if has_model or _has_files(drivers):
            self.drivers, self.has_model = drivers, has_model

    def release(self, drivers: Path) -> None:
        """Remove a process's driver cache, unless it is the one that is kept."""
        if drivers != self.drivers:
            shutil.rmtree(drivers, ignore_errors=True)


@dataclass(frozen=True)
class CompileCaches:
    """The caches of one model's cells, which last through all the settings that are tried."""

    folder: Path
    _caches: dict[tuple[Cell, int], CompileCache] = field(default_factory=dict)

    def of(self, cell: Cell, batch: int) -> CompileCache:
        """The cache of a cell at a batch size. TensorRT would stretch one engine to fit all."""
        if (cell, batch) not in self._caches:
            self._caches[cell, batch] = CompileCache(self.folder / str(len(self._caches)))
        return self._caches[cell, batch]
