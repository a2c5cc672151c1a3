"""What is sent, and when: items, traffic and recorded traces."""
