"""Bit-exact rewrites of an int8 graph that are quicker on some targets and slower on others. Vela decides."""
