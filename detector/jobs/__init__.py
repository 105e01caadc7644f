"""Runs over many frames: folders, video files and live sources."""
