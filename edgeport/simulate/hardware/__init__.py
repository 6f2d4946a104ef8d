"""A functional model of the Ethos-U55, U65 and U85: what a command stream does to memory, without timing.

IFM, IFM2 and OFM are Arm's names for an operation's input and output feature maps.
Feature maps are arrays of [samples, height, width, depth]: several samples go through a stream at once.
"""
