"""Import vLLM once on a node, and fork its server, engine core and workers from that."""
