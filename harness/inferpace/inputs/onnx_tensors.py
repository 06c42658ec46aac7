"""The ONNX Model Zoo's inputs: `test_data_set_N` folders of `input_N.pb` files."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from inferpace.errors import InputError
from inferpace.models.graph import Ports
from inferpace.system.files import require_content
from inferpace.tensors import Array, Tensors

DATA_SETS = "test_data_set_*"
_NUMBERED = re.compile(r"input_(\d+)\.pb", re.IGNORECASE)


def is_tensor_file(path: Path) -> bool:
    """Whether it is a .pb file, and not one of the outputs that lie beside the inputs."""
    return path.suffix.lower() == ".pb" and not path.name.lower().startswith("output_")


def read_tensor_files(files: Iterable[Path], ports: Ports) -> Iterator[tuple[Path, Tensors]]:
    """The arrays by input, and where they are from. One folder's numbered files are one sample."""

    def sample_of(file: Path) -> Path:
        return file.parent if _NUMBERED.fullmatch(file.name) and len(ports) > 1 else file

    for origin, together in groupby(files, sample_of):
        yield origin, dict(_read(file, ports) for file in together)


def load_tensor(path: Path) -> tuple[str, Array]:
    """The name and the values of the tensor in a .pb file."""
    import onnx  # It takes long.
    from google.protobuf.message import DecodeError

    require_content(path)
    try:
        tensor = onnx.load_tensor(path, format="protobuf")
        return tensor.name, onnx.numpy_helper.to_array(tensor, str(path.parent))
    except (DecodeError, TypeError, ValueError, KeyError):
        raise InputError(
            f"{path} is truncated, or is no ONNX tensor. Download or save it again."
        ) from None


def _read(path: Path, ports: Ports) -> tuple[str, Array]:
    name, array = load_tensor(path)
    # The zoo's tensors often have no name, or one that their model no longer uses.
    names, numbered = list(ports), _NUMBERED.fullmatch(path.name)
    if name in ports:
        return name, array
    if len(names) == 1:
        return names[0], array
    if numbered and int(numbered[1]) < len(names):
        return names[int(numbered[1])], array
    raise InputError(
        f"{path} does not say which of {', '.join(names)} it is for. Call the files input_0.pb "
        f"to input_{len(names) - 1}.pb, in that order."
    )
