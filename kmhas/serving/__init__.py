"""The moderation server. Nothing here imports torch."""
