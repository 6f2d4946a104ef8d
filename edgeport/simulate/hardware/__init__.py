"""A functional model of the Ethos-U55, U65 and U85: what a command stream does to memory, and nothing of when.

Feature maps are arrays of [samples, height, width, depth]: several samples go through a stream at once.
"""
