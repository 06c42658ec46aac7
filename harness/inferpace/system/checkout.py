"""A private copy of a commit, into which files are written only when they are asked for."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from inferpace.system.git import GitFailure, Repository, run_git

_LINK, _SUBMODULE = "120000", "160000"
_NEARBY_FILES = 2000


class Checkout:
    """A commit's files, written on demand as `git checkout` would, so with Git LFS's contents."""

    def __init__(self, repository: Repository, commit: str, home: Path) -> None:
        self.working_tree = repository.top
        self.folder = home.resolve() / "tree"
        self._indexes: list[_Index] = []
        self._submodules: dict[Path, str] = {}
        """The commit of each submodule that has not been opened yet."""
        self._open(self.folder, commit)

    @property
    def is_complete(self) -> bool:
        """Whether every file of the commit has been written."""
        return not (self._submodules or any(index.unwritten for index in self._indexes))

    def locate(self, path: Path) -> Path:
        """The commit's own file or folder for a path, written now. One outside stays as it is."""
        found = self._counterpart(path)
        self.take([found])
        return found

    def take(self, paths: Iterable[Path]) -> None:
        """Write these files of the copy, and the files that lie directly in these folders."""
        targets = [self._followed(path) for path in paths]
        for index in self._indexes:
            index.write(index.unwritten_among(targets))
        for folder in (target for target in targets if not target.is_file()):
            links = [self._followed(path) for path in folder.glob("*") if path.is_symlink()]
            for index in self._indexes:
                names = [*index.unwritten_in(folder), *index.unwritten_among(links)]
                index.write_if_possible(names)

    def take_below(self, folder: Path) -> None:
        """Write all the files of the copy that lie in this folder or its subfolders."""
        real = self._followed(folder)
        for index in self._indexes:
            place = os.path.relpath(real, index.folder)
            start = "" if place == "." else f"{place}/"
            index.write([name for name in index.unwritten if name.startswith(start)])

    def take_nearby(self, folders: Collection[Path]) -> None:
        """Write what code in these folders is likely to read: every module, and small folders."""
        self._open_submodules()
        for index in self._indexes:
            names = list(index.unwritten)
            filtered = index.filters(names)
            modules = {name for name in names if name.endswith(".py")}
            others = [name for name in names if name not in modules and name not in filtered]
            nearest = index.smallest_folders_first(others, folders)[:_NEARBY_FILES]
            index.write_if_possible([*modules, *nearest])

    def take_all(self) -> None:
        """Write the rest of the commit, as far as it can be fetched."""
        self._open_submodules()
        for index in self._indexes:
            index.write_if_possible(list(index.unwritten))

    def _counterpart(self, path: Path) -> Path:
        """The path in the copy that stands for this one, or itself if it is outside."""
        # `../zoo` is beside the repository, not beside the copy. And a way that leads back into
        # the repository means the commit's file, not today's.
        if path.is_relative_to(self.folder):
            path = self.working_tree / path.relative_to(self.folder)
        path = Path(os.path.normpath(path))
        for start in reversed([path, *path.parents]):
            if (real := _real(start)).is_relative_to(self.working_tree):
                return self.folder / real.relative_to(self.working_tree) / path.relative_to(start)
        return path

    def _followed(self, path: Path) -> Path:
        """Where the path leads through the commit's links, with the submodules on its way open."""
        real = _real(path)
        for place in (real, *real.parents):
            if place in self._submodules:
                self._open(place, self._submodules.pop(place))
                return self._followed(path)
        return real

    def _open_submodules(self) -> None:
        while self._submodules:
            with suppress(GitFailure):  # It lacks its commit, and may well be unrelated.
                self._open(*self._submodules.popitem())

    def _open(self, place: Path, commit: str) -> None:
        """List the files of the repository or submodule at `place`, and write its links."""
        source = self.working_tree / place.relative_to(self.folder)
        place.mkdir(parents=True, exist_ok=True)
        if place != self.folder and not (source / ".git").exists():
            return  # The submodule is not checked out.
        file = self.folder.with_name(f"index-{len(self._indexes)}")
        index = _Index(Repository(source), file, place, {})
        links = []
        for mode, content, name in index.read(commit):
            if mode == _SUBMODULE:
                self._submodules[place / name] = content
                continue
            index.unwritten[name] = content
            if mode == _LINK:
                links.append(name)
        self._indexes.append(index)
        index.write(links)
        self._redirect([place / name for name in links])

    def _redirect(self, links: list[Path]) -> None:
        """Point each link at the place that it means for this commit."""
        for link in links:
            target = link.parent / link.readlink()
            if not Path(os.path.normpath(target)).is_relative_to(self.folder):
                _relink(link, self._counterpart(target))
        # Straight to their ends, since the folders on the way may never be written.
        for link in links:
            if ".." in link.readlink().parts:
                _relink(link, _real(link))


@dataclass(frozen=True)
class _Index:
    """One repository's commit in an index of our own, which leaves the user's untouched."""

    repository: Repository
    file: Path
    folder: Path
    unwritten: dict[str, str]
    """The hash of each file that has not been written yet, by name."""

    def read(self, commit: str) -> list[tuple[str, str, str]]:
        """The mode, hash and name of each entry."""
        self._git("read-tree", "--no-recurse-submodules", commit)
        entries = []
        for entry in self._git("ls-files", "--stage", "-z").split("\0")[:-1]:
            details, _, name = entry.partition("\t")
            mode, content, _ = details.split()
            entries.append((mode, content, name))
        return entries

    def unwritten_among(self, paths: Iterable[Path]) -> list[str]:
        names = (os.path.relpath(path, self.folder) for path in paths)
        return [name for name in names if name in self.unwritten]

    def unwritten_in(self, folder: Path) -> list[str]:
        place = os.path.relpath(folder, self.folder)
        return [name for name in self.unwritten if (name.rpartition("/")[0] or ".") == place]

    def filters(self, names: list[str]) -> dict[str, str]:
        """The name of the filter, such as Git LFS, for each of the files that has one."""
        answer = self._git("check-attr", "--cached", "--stdin", "-z", "filter", names=names)
        words = answer.split("\0")
        found = zip(words[0::3], words[2::3], strict=False)
        return {name: driver for name, driver in found if driver not in ("unspecified", "unset")}

    def smallest_folders_first(self, names: list[str], homes: Collection[Path]) -> list[str]:
        """The files, sorted by how many there are in their folder.

        A file counts with the outermost folder around it that holds none of `homes`.
        """
        around_homes = {place for home in homes for place in (home, *home.parents)}
        by_folder = defaultdict(list)
        for name in names:
            by_folder[name.rpartition("/")[0]].append(name)
        group_of: dict[str, Path] = {}
        sizes: Counter[Path] = Counter()
        for folder, files in by_folder.items():
            path = self.folder / folder
            apart = [place for place in (path, *path.parents) if place not in around_homes]
            group_of[folder] = apart[-1] if apart else path
            sizes[group_of[folder]] += len(files)
        ordered = sorted(by_folder, key=lambda folder: (sizes[group_of[folder]], folder))
        return [name for folder in ordered for name in sorted(by_folder[folder])]

    def write(self, names: list[str], options: Iterable[str] = ()) -> None:
        if names:
            # In a partial clone, `checkout-index` would go to the server once for each file.
            self.repository.prefetch([self.unwritten[name] for name in names])
            self._git(*options, "checkout-index", "--force", "--stdin", "-z", names=names)
            for name in names:
                self.unwritten.pop(name, None)

    def write_if_possible(self, names: list[str]) -> None:
        """Write files that may be unrelated. One that cannot be fetched stays a pointer."""
        options = []
        for driver in set(self.filters(names).values()) if names else ():
            options += ["-c", f"filter.{driver}.required=false"]
        self.write(names, options)

    def _git(self, *arguments: str, names: Iterable[str] = ()) -> str:
        return run_git(
            self.repository.top,
            f"--work-tree={self.folder}",
            *("-c", "core.sparseCheckout=false", "-c", "core.symlinks=true"),
            *arguments,
            stdin="".join(f"{name}\0" for name in names),
            GIT_INDEX_FILE=str(self.file),
            GIT_LFS_SKIP_SMUDGE="0",
        )


def _relink(link: Path, target: Path) -> None:
    link.unlink()
    link.symlink_to(target)


def _real(path: Path) -> Path:
    """The path with its links resolved. Unlike `Path.resolve`, this does not raise on a loop."""
    return Path(os.path.realpath(path))
