"""Round a decoder's weights to so many bits: `python quantise.py FOLDER NEW_FOLDER BITS`."""

import shutil
import sys
from pathlib import Path

import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


def quantise(source: Path, target: Path, bits: int) -> None:
    """Blocks of 32 weights share a scale, and ONNX Runtime rounds the activations to 8 bits."""
    model = onnx.load(source / "model.onnx")
    quantiser = MatMulNBitsQuantizer(model, bits=bits, block_size=32, accuracy_level=4)
    quantiser.process()
    target.mkdir(exist_ok=True)
    onnx.save(quantiser.model.model, target / "model.onnx")
    for settings in source.glob("*.json"):
        shutil.copy(settings, target)


if __name__ == "__main__":
    quantise(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
