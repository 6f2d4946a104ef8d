"""TFLite files as a source: float, float16, weights-only, sparse, partly float, uint8 or integer."""

from edgeport.importers.tflite.importer import import_graph, import_tflite

__all__ = ["import_graph", "import_tflite"]
