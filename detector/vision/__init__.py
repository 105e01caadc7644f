"""Pyramid, histograms, scan, boxes, suppression and tracking."""
