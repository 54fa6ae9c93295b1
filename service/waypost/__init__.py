"""Waypost: a durable workflow service for AI agents."""
