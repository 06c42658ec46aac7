"""What the running interpreter has installed, going by the files and not by metadata alone."""

from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from inferpace.system.requirements import RequirementLine, runtime_in


def installed_versions() -> dict[str, str]:
    """The release of each distribution that is installed, by its normalised name.

    Two builds of a runtime install into one folder. The later overwrites the earlier, whose
    metadata stays; such a one is left out.
    """
    found: dict[str, metadata.Distribution] = {}
    for distribution in metadata.distributions():
        found.setdefault(canonicalize_name(distribution.name or ""), distribution)
    runtimes = {name: runtime for name in found if (runtime := runtime_in(name))}
    for name, runtime in runtimes.items():
        rivals = [one for one in found if one != name and runtimes.get(one) == runtime]
        if rivals and _is_overwritten(found[name]):
            del found[name]
    return {name: distribution.version for name, distribution in found.items()}


def are_installed(lines: list[RequirementLine]) -> bool:
    """Whether the running interpreter already meets these requirements."""
    versions = installed_versions()

    def is_met(line: RequirementLine) -> bool:
        wanted, version = line.requirement, versions.get(line.package or "")
        if not (wanted and version) or wanted.url or wanted.extras or line.hashes:
            return False
        return wanted.specifier.contains(version, prereleases=True)

    return all(map(is_met, lines))


def _is_overwritten(distribution: metadata.Distribution) -> bool:
    code = (one for one in distribution.files or () if one.size and one.suffix in (".py", ".so"))
    sizes = {Path(file.locate()): file.size for file in code}
    return any(not path.is_file() or path.stat().st_size != size for path, size in sizes.items())
