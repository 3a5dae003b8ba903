"""These modules write a chunk step's output. `definitions.chunk_kinds` registers each writer."""
