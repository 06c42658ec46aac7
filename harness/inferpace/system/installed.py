"""What the running interpreter has installed, going by the files and not by metadata alone."""

from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from inferpace.system.requirements import RequirementLine, runtime_in


def installed_version(package: str) -> str | None:
    """The release of a distribution, if it is installed.

    Two builds of a runtime install into one folder. The later overwrites the earlier, whose
    metadata stays; such a one does not count.
    """
    try:
        distribution = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        return None
    is_lost = _has_rival(package, distribution) and _is_overwritten(distribution)
    return None if is_lost else distribution.version


def is_installed(line: RequirementLine) -> bool:
    """Whether the running interpreter already meets a requirement."""
    wanted = line.requirement
    if wanted is None or wanted.url or wanted.extras or line.hashes:
        return False
    version = installed_version(canonicalize_name(wanted.name))
    return version is not None and wanted.specifier.contains(version, prereleases=True)


def _has_rival(package: str, distribution: metadata.Distribution) -> bool:
    """Whether another build of its runtime is installed beside it.

    This goes by the names of the folders, since to read all metadata takes too long for every cell.
    """
    if not (runtime := runtime_in(package)):
        return False
    folders = Path(str(distribution.locate_file(""))).glob("*.dist-info")
    neighbours = {canonicalize_name(folder.name.partition("-")[0]) for folder in folders}
    return any(runtime_in(name) == runtime for name in neighbours if name != package)


def _is_overwritten(distribution: metadata.Distribution) -> bool:
    code = (one for one in distribution.files or () if one.size and one.suffix in (".py", ".so"))
    sizes = {Path(file.locate()): file.size for file in code}
    return any(not path.is_file() or path.stat().st_size != size for path, size in sizes.items())
