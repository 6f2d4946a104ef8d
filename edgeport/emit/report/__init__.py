"""The HTML page and the CSV table of a build or a check, and the difference between two builds."""
