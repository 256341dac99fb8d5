"""The plain types that authors declare things with, and that pass between them and the engine. No I/O."""
