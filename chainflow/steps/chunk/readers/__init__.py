"""These modules read a chunk step's input. `definitions.chunk_kinds` registers each reader."""
