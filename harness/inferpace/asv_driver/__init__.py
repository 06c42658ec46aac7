"""Measuring under bare asv: the plug-in that stages commits, and the benchmarks' common ground."""
