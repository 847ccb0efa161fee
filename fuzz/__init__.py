"""Fuzzing harnesses. Each has `seeds()`, and `check(data)`, which raises on a finding."""

TARGETS = ("sniffing", "text", "tables", "events", "documents", "checkpoints", "pipeline")
