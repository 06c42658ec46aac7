"""Model files: finding or building them, inspecting them, and changing shapes and weights."""
