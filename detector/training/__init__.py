"""Labelled data in, models and their figures out. Detection never imports this."""
