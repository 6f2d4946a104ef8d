"""Keep the flatbuffers library, which trusts every length that it reads, within a file and within our limits."""

from typing import Any

from ai_edge_litert import schema_py_generated as tflite

from edgeport import limits

CHECK_THE_FILE = "If this is the right file, it is damaged: export or download the model again."

_TABLES_PER_OPERATOR = 8
_SHARING = 16
"""Tables may share a string or a vector, but what they unpack to stays within this many times the file's size."""


class BoundedBytes(bytes):
    """A file's contents. A slice past the end is an error, and so is unpacking far more than the file holds."""

    spent = 0

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            if index.stop > len(self):
                raise ValueError(f"{index.stop - index.start:,} bytes at offset {index.start:,} lie past the end")
            self.spend(index.stop - index.start)
        return super().__getitem__(index)

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > _SHARING * len(self):
            raise ValueError("its tables describe far more data than it holds")


def require_plausible_counts(content: bytes, name: str) -> None:
    """Look at the length of each vector of tables, before any is unpacked."""
    model = tflite.Model.GetRootAs(content, 0)
    tables = operators = 0

    def counted(length: int) -> int:
        nonlocal tables
        tables += length
        if 4 * tables > len(content):
            raise ValueError(f"a list of {length:,} entries does not fit in it")
        most = _TABLES_PER_OPERATOR * limits.OPERATORS
        limits.require_within(f"The number of tensors, buffers and operators in {name}", tables, most, CHECK_THE_FILE)
        return length

    counted(model.BuffersLength() + model.OperatorCodesLength() + model.MetadataLength())
    for index in range(counted(model.SubgraphsLength())):
        subgraph = model.Subgraphs(index)
        operators += counted(subgraph.OperatorsLength())
        limits.require_within(f"The number of operators in {name}", operators, limits.OPERATORS, CHECK_THE_FILE)
        counted(subgraph.TensorsLength())
    for index in range(counted(model.SignatureDefsLength())):
        counted(model.SignatureDefs(index).InputsLength() + model.SignatureDefs(index).OutputsLength())
