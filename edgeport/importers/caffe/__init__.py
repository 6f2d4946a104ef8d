"""Caffe networks as a source, read without Caffe. OpenCV's DNN module is the reference."""

from edgeport.importers.caffe.importer import import_caffe

__all__ = ["import_caffe"]
