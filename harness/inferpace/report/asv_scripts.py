"""Local copies of the scripts that asv's site would load from the network."""

import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from inferpace.system.files import cache_folder, replacing, sha256
from inferpace.system.scratch import temporary_folder

_FLOT = [f"jquery.flot{part}.js" for part in ("", ".time", ".selection", ".categories")]
# For each npm package: the SHA-256 of its archive, and the files that are needed.
_PACKAGES = {
    "jquery@3.3.1": (
        "2c7c70a1e796c1568ff05d45a8cb2da2a0fc6e37426c65e4eef6ee55e217933e",
        ["dist/jquery.min.js"],
    ),
    "flot@0.8.3": ("5e4cea78a9efa2d3dbba363ac76c688951e6c638ee916883c36e23516208b1ed", _FLOT),
    "stupid-table-plugin@1.1.3": (
        "1186089584b7c2f7fec9ad4232e9aa1adbfea273eaa233b713beb8c2c916b4ac",
        ["stupidtable.min.js"],
    ),
    "blueimp-md5@2.19.0": (
        "0fff5798c7733b21f3e4c0de69ccba12af266e0f01c3e3a41051c0e49a655512",
        ["js/md5.min.js"],
    ),
    "bootstrap@3.1.1": (
        "23b27da4dd80b8fbe8972ac4be87037627e007ad5dd1edb27435844f0a4646a0",
        [
            "dist/js/bootstrap.min.js",
            "dist/css/bootstrap.min.css",
            "dist/fonts/glyphicons-halflings-regular.woff",
        ],
    ),
}
_REMOTE_TAG = re.compile(r' *<(script|link)\b[^>]*"https://[^>]*>(</script>)?\n')
_TIMEOUT = 60


class ScriptsUnavailable(Exception):
    """The scripts could not be fetched. The message says why."""


def fetch_scripts() -> dict[str, Path]:
    """The path of each package's tarball. npm gets uncached ones from the user's registry."""
    folder = cache_folder() / "scripts"
    archives = {name: folder / f"{digest}.tgz" for name, (digest, _) in _PACKAGES.items()}
    missing = [n for n, path in archives.items() if not path.is_file() or sha256(path) != path.stem]
    if missing:
        with temporary_folder() as scratch:
            npm = ["npm", "pack", "--ignore-scripts", "--fetch-retries=0", *missing]
            try:
                subprocess.run(npm, cwd=scratch, capture_output=True, timeout=_TIMEOUT, check=True)
            except FileNotFoundError:
                raise ScriptsUnavailable("npm, which fetches them, is not installed") from None
            except subprocess.SubprocessError:
                raise ScriptsUnavailable("npm could not fetch them") from None
            fetched = {sha256(path): path for path in scratch.glob("*.tgz")}
            for name in missing:
                if archives[name].stem not in fetched:
                    raise ScriptsUnavailable(f"npm's {name} does not have the expected hash")
                with replacing(archives[name]) as draft:
                    shutil.copyfile(fetched[archives[name].stem], draft)
    return archives


def with_local_scripts(page: str, archives: dict[str, Path], site: Path) -> str:
    """Unpack the scripts into the site, and return its page with links to these copies."""
    tags = []
    for name, (_, files) in _PACKAGES.items():
        with tarfile.open(archives[name]) as archive:
            for file in files:
                stream, place = archive.extractfile(f"package/{file}"), f"vendor/{file}"
                assert stream
                (site / place).parent.mkdir(parents=True, exist_ok=True)
                (site / place).write_bytes(stream.read())
                if file.endswith(".js"):
                    tags.append(f'<script src="{place}"></script>\n')
                elif file.endswith(".css"):
                    tags.append(f'<link rel="stylesheet" href="{place}">\n')
    return _REMOTE_TAG.sub("", _REMOTE_TAG.sub("".join(tags), page, count=1))
