"""LiteRT for inferpace. Every command imports this file, so it imports no runtime."""

from pathlib import Path

from inferpace.backends import BackendSpec, Runtime
from inferpace.models.formats import InspectionHints, ModelFormat, Reference
from inferpace.models.graph import Graph, Rewrite

LITERT = BackendSpec(
    name="litert",
    title="LiteRT",
    implementation="inferpace_litert.backend:LiteRT",
    runtime=Runtime("litert", module="ai_edge_litert", distributions="ai-edge-litert"),
    formats=("tflite",),
)


class TfLite(ModelFormat):
    name, title, suffix = "tflite", "TFLite", ".tflite"
    # The reference kernels are slow, but they are not the XNNPACK kernels that are timed.
    reference = Reference("litert", {"op_resolver": "BUILTIN_REF"})

    def inspect(self, path: Path, hints: InspectionHints) -> Graph:
        from inferpace_litert import flatbuffer

        return flatbuffer.inspect(path, hints.preferred_names)

    def rewrite_weights(self, path: Path, rewrite: Rewrite, folder: Path) -> Path:
        from inferpace_litert import flatbuffer

        return flatbuffer.rewrite_weights(path, rewrite, folder)


TFLITE = TfLite()
