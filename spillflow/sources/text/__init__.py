"""Line-based formats: CSV, TSV and JSON Lines."""
