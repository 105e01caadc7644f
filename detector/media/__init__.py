"""Pictures, video, cameras, windows and result files."""
