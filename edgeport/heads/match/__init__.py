"""Recognises a head by what its operators compute, never by their names. Start at `recognise.py`."""
