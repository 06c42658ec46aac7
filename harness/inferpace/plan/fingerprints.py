"""A cell's fingerprint: a hash of all that decides how fast it runs and how it is judged."""

from inferpace.cells import Cell
from inferpace.drift.accuracy_check import AccuracyCheck
from inferpace.plan.sides import Side
from inferpace.system.serialising import digest


def fingerprint(side: Side, cell: Cell) -> str:
    """The hash of a cell as its side states it, which is the same on every machine.

    No name or path of the model is part of it, nor the threads that are left to the machine.
    """
    model = side.models.get(cell.model)
    file, quality = model.planned_file(cell.backend), model.quality
    return digest(
        [cell.backend, cell.device, side.runtimes.identity(cell.backend)],
        [side.suite.threads, side.suite.requests, side.runtime_options(cell)],
        [file.sha256, file.samples.hashes],
        [model.parity, model.batched, [one.model_dump(exclude={"model"}) for one in model.known]],
        _rules(model.accuracy_check) if model.is_pinned and model.accuracy_check else None,
        *([quality.identity, quality.terms, quality.max_drop] if quality else []),
    )


def _rules(check: AccuracyCheck) -> list[object]:
    decoder = check.script and check.script.sha256()
    pin = check.baseline.stored
    hashes = [pin.model_sha256, pin.outputs_sha256, pin.noise_sha256]
    return [hashes, check.precision, check.rules, check.task, decoder]
