"""Subscribers and outputs: composes recording, symbolizing and the formats."""
