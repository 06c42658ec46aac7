"""Finding and downloading the files that a suite names."""

import importlib.util
import logging
import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from inferpace.errors import InputError, unavailable
from inferpace.suite.project import Project
from inferpace.suite.sources import Source
from inferpace.system.files import cache_folder, require_content, sha256

_COMMIT = re.compile("[0-9a-f]{40}")
_LOG_IN = "set HF_TOKEN or run `hf auth login`"
_HUB_REFUSALS = {
    "GatedRepoError": f"the repository is gated; accept its terms on its page, then {_LOG_IN}",
    "RepositoryNotFoundError": f"there is no such repository, or it is private: then {_LOG_IN}",
    "RevisionNotFoundError": "the repository has no such revision; check `revision`",
    "RemoteEntryNotFoundError": "that revision has no such file; check `file`",
}
"""By the name of the client's error, which not all of its releases have."""


def fetch_all(project: Project, source: Source, subfolders: str) -> list[Path]:
    """The source's file, or those in its folder's subfolders of a pattern, or else in itself.

    Unlike a model's, the path is not searched for.
    """
    if not source.path or source.package or source.sha256:
        return [fetch(project, source)]
    path = project.resolve(source.path)
    if not path.is_dir():
        require_content(path)
        return [path]
    inner = sorted(path.glob(f"{subfolders}/*"), key=lambda f: (len(f.parent.name), f))
    return [f for f in inner or sorted(path.iterdir()) if f.is_file() and f.name[0] != "."]


def fetch(project: Project, source: Source) -> Path:
    """The source's file on this machine. One that cannot be had makes its model `unavailable`."""
    if source.path:
        if source.package:
            path = _in_package(source.package, source.path)
        else:
            path = _search(project, source.path)
        require_content(path)
    else:
        path = _from_url(source) if source.url else _from_hugging_face(source)
    if source.sha256 and (found := sha256(path)) != source.sha256:
        raise _wrong_hash(source, f"It has {found}.")
    return path


def assemble(folder: Path, files: Mapping[str, Path]) -> None:
    """Copy files into a folder under these names, since the runtimes refuse links to weights."""
    for name, path in files.items():
        target = Path(os.path.normpath(folder / name))
        if not target.is_relative_to(folder):
            raise InputError(f"'{name}' leads out of the model's folder. Give a plain file name.")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def fetch_weights(source: Source, model: Path, weights: Iterable[Path]) -> None:
    """Put the weight files that a downloaded model lacks beside it, if its source pins them."""
    for path in (one for one in weights if not one.is_file()):
        name = os.path.relpath(path, model.parent)
        if name.startswith(".."):
            raise InputError(f"'{name}' leads out of the model's folder. Export the model anew.")
        file = posixpath.join(posixpath.dirname(source.file or ""), name)
        if not _COMMIT.fullmatch(source.revision or ""):
            raise _unlisted_weights(source, name, file)
        downloaded = _from_hugging_face(source.model_copy(update={"file": file}))
        if not path.is_file():
            assemble(model.parent, {name: downloaded})


def _unlisted_weights(source: Source, name: str, file: str) -> InputError:
    if source.url:
        keys, other_fix = f'url = "{urljoin(source.url, name)}"', ""
    else:
        keys = f'huggingface = "{source.huggingface}", revision = "{source.revision}"'
        keys, other_fix = f'{keys}, file = "{file}"', ", or give a full commit hash as `revision`"
    return InputError(
        f"{_origin(source)} keeps its weights in {name}. Add "
        f'beside."{name}" = {{ {keys}, sha256 = "…" }} to its table{other_fix}.'
    )


def _search(project: Project, written: str) -> Path:
    for folder in ("", *project.suite.search):
        if (path := project.resolve(str(Path(folder, written)))).is_file():
            return path
    fix = "fix `path`, or add its folder to `search`"
    if project.checkout:
        fix = f"a commit has only what git holds, so commit it, check out its submodule, {fix}"
    places = ["beside the suite"]
    for folder in project.suite.search:
        is_unset = "$" in os.path.expandvars(folder)
        places.append(f"in {folder} (not set)" if is_unset else f"in {folder}")
    raise unavailable(f"there is no file {written} {' or '.join(places)}; {fix}")


def _in_package(package: str, written: str) -> Path:
    found = importlib.util.find_spec(package.partition(".")[0])
    if not (found and found.submodule_search_locations):
        raise unavailable(f"{written} is in the package '{package}'; install it beside inferpace")
    return Path(next(iter(found.submodule_search_locations)), written)


def _from_url(source: Source) -> Path:
    import pooch

    assert source.url and source.sha256
    name = Path(unquote(urlsplit(source.url).path)).name or "download"
    folder = cache_folder() / "downloads" / source.sha256
    pooch.get_logger().setLevel(logging.ERROR)
    try:
        return Path(pooch.retrieve(source.url, f"sha256:{source.sha256}", name, folder))
    except OSError as error:
        raise _not_downloaded(source, error) from None
    except ValueError as error:
        raise _wrong_hash(source, str(error)) from None


def _from_hugging_face(source: Source) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    assert source.huggingface and source.file
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        # Asked for a cached file, the client would still make a request of its own.
        cached = try_to_load_from_cache(source.huggingface, source.file, revision=source.revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(source.huggingface, source.file, revision=source.revision))
    except HFValidationError:
        raise InputError(
            f"Write huggingface as 'OWNER/NAME', not '{source.huggingface}'."
        ) from None
    except Exception as error:  # noqa: BLE001 - its HTTP client, and so its errors, vary by release
        raise _not_downloaded(source, error) from None


def _origin(source: Source) -> str:
    return source.path or source.url or f"{source.huggingface}/{source.file} on Hugging Face"


def _not_downloaded(source: Source, error: Exception) -> Exception:
    if refusal := _HUB_REFUSALS.get(type(error).__name__):
        return unavailable(f"could not download {_origin(source)}: {refusal}")
    status = getattr(getattr(error, "response", None), "status_code", None)
    cause = f"HTTP {status}" if status else type(error).__name__
    return unavailable(
        f"could not download {_origin(source)} ({cause}); check the address and the network"
    )


def _wrong_hash(source: Source, found: str) -> InputError:
    return InputError(
        f"{_origin(source)} does not have the sha256 that the suite gives. {found} "
        "If that is the file you want, put its hash in the suite."
    )
