"""The record and the NumPy decoder of each kind of result but a detector's, which are `record.py` and `decode.py`."""
