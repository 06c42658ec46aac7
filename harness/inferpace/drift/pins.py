"""Baselines as they are stored and committed: `baselines/MODEL/`.

Data files are named by their hash and `pin.json` is replaced last, so an interrupted pinning
leaves the old pin whole.
"""

import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import numpy as np

from inferpace.drift.baseline import Baseline, Manifest
from inferpace.drift.noise import is_discrete
from inferpace.errors import InputError
from inferpace.inputs.samples import Samples
from inferpace.suite.project import Project
from inferpace.system.files import replacing, require_content, sha256, write_text
from inferpace.system.serialising import FORMAT, UNREADABLE, dumps, loads
from inferpace.tensors import Array, read_series, series_length, write_series

LARGEST_STORED_INPUTS = 16 * 2**20
_MACHINE_DIFFERENCE = 0.02
"""Decoders and resizers differ between machines by a few of 255 levels."""
_MANIFEST = "pin.json"


@dataclass(frozen=True)
class _Versioned:
    format: int


class Pin:
    """One model's stored baseline: its folder, and reading and writing it."""

    def __init__(self, project: Project, model: str) -> None:
        self._project = project
        self._model = model
        self._folder = project.root / "baselines" / quote(model, safe="@")

    def exists(self) -> bool:
        """Whether the model has been pinned."""
        return (self._folder / _MANIFEST).exists()

    def read(self) -> Baseline | None:
        """The pinned baseline, or None without one. Raises InputError if it is damaged."""
        self._project.take([self._folder])
        path = self._folder / _MANIFEST
        if not self.exists():
            return None
        self._project.consulted.add(path)
        require_content(path)
        try:
            if loads(path.read_bytes(), _Versioned).format != FORMAT:
                raise InputError(f"{path} has a newer format. Upgrade inferpace.")
            manifest = loads(path.read_bytes(), Manifest)
        except UNREADABLE:
            raise self._damaged(path) from None
        return Baseline(manifest, self._intact("outputs", manifest.outputs_sha256), pinned=True)

    def pinned_samples(self, baseline: Baseline, remade: Samples) -> Samples:
        """The samples for which the baseline holds. Refuse if the suite now makes others."""
        manifest = baseline.manifest
        changed = {name for name, _ in remade.hashes.items() ^ manifest.inputs_sha256.items()}
        if not changed:
            return remade
        if manifest.stored_inputs_sha256 and manifest.recipe_sha256 == remade.recipe:
            stored = self._intact("inputs", manifest.stored_inputs_sha256)
            if manifest.samples == series_length(remade.path) and all(
                old.keys() == new.keys() and all(_nearly_equal(old[n], new[n]) for n in old)
                for old, new in zip(read_series(stored), remade, strict=True)
            ):
                return replace(remade, path=stored, hashes=manifest.inputs_sha256)
        raise InputError(
            f"The input '{min(changed)}' no longer matches its pin: its values, type or shape "
            f"changed. Restore it, or accept the change with {self.command}."
        )

    def write(self, baseline: Baseline, samples: Samples, scratch: Path) -> None:
        """Store a baseline as the pin, with its inputs if they are small and not reproducible."""
        outputs = scratch / "stored-outputs.npz"
        write_series(outputs, read_series(baseline.outputs), compress=True)
        manifest = replace(baseline.manifest, outputs_sha256=sha256(outputs))
        files = {self._file("outputs", manifest.outputs_sha256): outputs}
        if not samples.reproducible and samples.path.stat().st_size <= LARGEST_STORED_INPUTS:
            inputs = scratch / "stored-inputs.npz"
            write_series(inputs, samples, compress=True)
            digest = sha256(inputs)
            manifest = replace(manifest, stored_inputs_sha256=digest)
            files[self._file("inputs", digest)] = inputs
        for target, source in files.items():
            with replacing(target) as draft:
                shutil.copyfile(source, draft)
        write_text(self._folder / _MANIFEST, dumps(manifest, indent=2))
        for old in {*self._folder.glob("outputs-*.npz"), *self._folder.glob("inputs-*.npz")}:
            if old not in files:
                old.unlink()

    @property
    def command(self) -> str:
        """The command that pins this model, quoted for a message."""
        return f"`inferpace baseline pin {shlex.quote(self._model)}`"

    def _file(self, kind: str, digest: str) -> Path:
        return self._folder / f"{kind}-{digest[:12]}.npz"

    def _intact(self, kind: str, digest: str) -> Path:
        path = self._file(kind, digest)
        self._project.consulted.add(path)
        if path.is_file():
            require_content(path)
            if sha256(path) == digest:
                return path
        raise self._damaged(path)

    def _damaged(self, path: Path) -> InputError:
        return InputError(
            f"{path} is missing or damaged. Restore it from git, or pin anew with {self.command}."
        )


def _nearly_equal(old: Array, new: Array) -> bool:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return False
    if is_discrete(old) and old.dtype != np.uint8:
        return np.array_equal(old, new)
    finite = old[np.isfinite(old)]
    allowed = _MACHINE_DIFFERENCE * float(np.ptp(finite)) if finite.size else 0
    return np.allclose(old, new, rtol=0, atol=allowed, equal_nan=True)
