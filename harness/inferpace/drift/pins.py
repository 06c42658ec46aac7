"""Baselines as they are stored and committed: `baselines/MODEL/`.

Data files are named by their hash and `pin.json` is replaced last, so an interrupted pinning
leaves the old pin whole.
"""

import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import numpy as np

from inferpace.drift.baseline import Baseline, Manifest
from inferpace.drift.values import is_discrete, ulp, values_of
from inferpace.errors import InputError
from inferpace.inputs.samples import Samples
from inferpace.suite.project import Project
from inferpace.system.files import replacing, require_content, sha256, write_text
from inferpace.system.serialising import FORMAT, UNREADABLE, dumps, loads
from inferpace.tensors import Array, read_series, series_length, write_series
from inferpace.worker.workloads.generation import CONTINUATION, PROMPT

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

    def workload(self) -> str | None:
        """The workload for which the model was pinned, or None if no pin can be read."""
        with suppress(OSError, *UNREADABLE):
            return loads((self._folder / _MANIFEST).read_bytes(), Manifest).workload
        return None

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
        outputs = self._intact("outputs", manifest.outputs_sha256)
        if not manifest.noise_sha256:
            return Baseline(_with_peaks(manifest, outputs), outputs, pinned=True)
        noise = self._intact("noise", manifest.noise_sha256)
        keys = self._intact("keys", manifest.keys_sha256) if manifest.keys_sha256 else None
        return Baseline(manifest, outputs, pinned=True, noise=noise, keys=keys)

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

    def pinned_texts(self, baseline: Baseline, prompts: Samples, path: Path) -> Samples:
        """A decoder's prompts with their pinned continuations. Refuse if they are other prompts."""
        manifest = baseline.manifest
        if manifest.stored_inputs_sha256 and manifest.workload == prompts.workload:
            stored = read_series(self._intact("inputs", manifest.stored_inputs_sha256))
            texts = prompts.holding(stored, path)
            is_as_long = texts.shapes[CONTINUATION] == prompts.shapes[CONTINUATION]
            if is_as_long and texts.hashes[PROMPT] == prompts.hashes[PROMPT]:
                return texts
        raise InputError(
            "Its prompts, their lengths or its tokenizer no longer match its pin. Restore them, or "
            f"accept the change with {self.command}."
        )

    def write(self, baseline: Baseline, samples: Samples, scratch: Path) -> None:
        """Store a baseline as the pin, with its inputs if they are small and not reproducible."""
        files: dict[Path, Path] = {}

        def stored(kind: str, series: Path) -> str:
            write_series(copy := scratch / f"stored-{kind}.npz", read_series(series), compress=True)
            files[self._file(kind, digest := sha256(copy))] = copy
            return digest

        keeps_inputs = not samples.reproducible
        keeps_inputs &= samples.path.stat().st_size <= LARGEST_STORED_INPUTS
        keeps_inputs |= bool(samples.prompts)  # Only the pinned file could continue them alike.
        manifest = replace(
            baseline.manifest,
            outputs_sha256=stored("outputs", baseline.outputs),
            noise_sha256=stored("noise", baseline.noise) if baseline.noise else None,
            keys_sha256=stored("keys", baseline.keys) if baseline.keys else None,
            stored_inputs_sha256=stored("inputs", samples.path) if keeps_inputs else None,
        )
        for target, source in files.items():
            with replacing(target) as draft:
                shutil.copyfile(source, draft)
        write_text(self._folder / _MANIFEST, dumps(manifest, indent=2))
        for kind in ("outputs", "noise", "keys", "inputs"):
            for old in set(self._folder.glob(f"{kind}-*.npz")) - files.keys():
                old.unlink()

    def reason_to_renew(self, baseline: Baseline, has_better_inputs: bool) -> str:
        """Why a pin without a noise file should be made anew, given what became of it."""
        if has_better_inputs:
            why = "its made-up inputs may not exercise the model"
        elif not baseline.completed_from:
            why = "it has no audit, no noise of slices and no order of rows"
        elif baseline.manifest.audit and baseline.manifest.audit.is_changed:
            why = "its outputs are wrong, and were computed anew for this run"
        else:
            why = "its audit and the noise of its slices have to be computed anew on each machine"
        return f"the pin is of an earlier release, so {why}; renew it with {self.command}"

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


def _with_peaks(manifest: Manifest, outputs: Path) -> Manifest:
    """The manifest of a pin without a noise file, with what its stored outputs show."""
    values, upgraded = values_of(read_series(outputs)), {}
    for name in manifest.outputs.keys() & values.keys():
        output = manifest.outputs[name]
        peak = values[name].peak
        noise = output.noise if output.steady_noise is None else output.steady_noise
        if not output.discrete:
            noise = max(noise, ulp(peak), values[name].resolution)
        upgraded[name] = replace(output, noise=noise, steady_noise=None, peak=peak)
    return replace(manifest, outputs=manifest.outputs | upgraded)


def _nearly_equal(old: Array, new: Array) -> bool:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        return False
    if is_discrete(old) and old.dtype != np.uint8:
        return np.array_equal(old, new)
    finite = old[np.isfinite(old)]
    allowed = _MACHINE_DIFFERENCE * float(np.ptp(finite)) if finite.size else 0
    return np.allclose(old, new, rtol=0, atol=allowed, equal_nan=True)
