"""Keras models and SavedModels as a source. TensorFlow runs in a process of its own."""

from edgeport.importers.keras.importer import import_keras

__all__ = ["import_keras"]
