"""Model files and their formats. These are the names that the author of a format needs."""

from inferpace.models.formats import InspectionHints, ModelFormat, Reference
from inferpace.models.graph import Graph, NotReshapable, TensorSpec

__all__ = ["Graph", "InspectionHints", "ModelFormat", "NotReshapable", "Reference", "TensorSpec"]
