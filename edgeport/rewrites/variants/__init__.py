"""Bit-exact rewrites of an int8 graph that help on some targets only. Vela's estimate decides whether each is kept."""
