"""What a build is written as: its model files, the report page and the firmware sources."""
