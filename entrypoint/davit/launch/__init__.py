"""Ray nodes, pre-start checks and the engine's supervisor. The supervisor never imports vLLM."""
