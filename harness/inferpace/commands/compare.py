"""`inferpace compare`: two model files, two sets of runtimes or two backends against each other."""

from inferpace.commands.recording import compare_sides, comparison_record
from inferpace.errors import InputError
from inferpace.plan.options import Options
from inferpace.plan.side_pairs import side_pair
from inferpace.progress import Progress
from inferpace.results.comparison import ComparisonResult
from inferpace.suite.project import Project


def compare(
    options: Options, base: tuple[str, ...], head: tuple[str, ...], progress: Progress
) -> ComparisonResult:
    """Compare two sides on the same models or, without any side, the options' two models."""
    if not (base or head) and len(options.models) != 2:
        raise InputError("Give two models to compare, or two runtimes with --base and --head.")
    if options.bounds and not options.is_judged:
        raise InputError("--bound is about outputs. Add drift to --only.")
    record = comparison_record(Project.find(options.suite), options, "compare")
    with side_pair(options, base, head, progress) as sides:
        return compare_sides(sides.base, sides.head, sides.plans(), record, progress)
