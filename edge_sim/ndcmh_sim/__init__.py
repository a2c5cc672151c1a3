"""What a network carries and costs: a simulator, and live replay of the same traffic."""
