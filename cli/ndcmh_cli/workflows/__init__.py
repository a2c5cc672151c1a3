"""Jobs of several steps across the services: indexing, rollouts and the demo."""
