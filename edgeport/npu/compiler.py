"""Compile a graph with Vela, with its elementwise chains fused into lookup tables."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from threading import Event

from edgeport.errors import ModelError, UnreadableModel, VelaFailed
from edgeport.graph import Graph, Op, Tensor, read_tflite, write_tflite
from edgeport.graph.chains import Chain, chain_name, find_chains
from edgeport.graph.ops import op_types
from edgeport.hardware import Target
from edgeport.npu.arena import arena_bytes
from edgeport.npu.compiled import Compiled, Layer
from edgeport.npu.estimates import Totals, read_layers, read_totals
from edgeport.npu.lookup_tables import reference_table
from edgeport.npu.payload import all_ops, constant_regions, is_npu_op
from edgeport.npu.standins import StandIn, choose_stand_ins, unplaced, with_stand_ins, write_tables
from edgeport.npu.vela import VelaRun, run_vela
from edgeport.options import Optimise

_NO_CHAINING = "--disable-chaining"


def compile_graph(
    graph: Graph,
    target: Target,
    *,
    fuse: bool = True,
    repair: bool = True,
    optimise: Optimise = "speed",
    legacy_core: bool = False,
    options: Sequence[str] = (),
    cancel: Event | None = None,
) -> Compiled:
    """Compile a graph. `fuse` makes lookup tables, `repair` works around Vela's faults, and `options` go to Vela.

    Vela runs again only if a stand-in needs replacing, a layer needs repair, or a lookup table can replace an operator
    that it refused. Setting `cancel` raises `CancelledError`, since a worker thread does not receive Ctrl-C.
    """
    if any(map(is_npu_op, all_ops(graph))):
        raise ModelError(
            "The model is already compiled: Vela would pass it through unchanged, whatever the target.",
            "Give the int8 file that it was made from.",
        )
    chains = find_chains(graph)
    tables = _tables([chain for chain in chains if fuse and len(chain.ops) > 1])
    single_ops = {chain.ops[0]: chain for chain in chains if fuse and len(chain.ops) == 1}
    failed = {(chain, type) for chain in chains for type in op_types("GELU", "ELU") if legacy_core}  # It has neither.
    separated: set[Tensor] = set()
    while True:
        stand_ins = choose_stand_ins(graph, tables, [chain for chain in chains if chain not in tables], failed)
        if len(stand_ins) < len(tables):
            # A chain without a stand-in stays in the graph, where it could clash with the others, so choose again.
            tables = {stand_in.chain: stand_in.table for stand_in in stand_ins}
            continue
        fused = with_stand_ins(graph, stand_ins)
        vela_input = _with_barriers(fused, separated)
        run = run_vela(
            write_tflite(without_memory_plan(vela_input)), target, optimise, legacy_core, options, cancel or Event()
        )
        compiled, totals = _read_result(run)
        layers = _layers_without_barriers(read_layers(run, vela_input, compiled, target.accelerator), fused, separated)
        regions = constant_regions(compiled)
        on_cpu = {stand_in.chain for stand_in in stand_ins if not layers[stand_in.op].on_npu}
        misplaced = unplaced(regions, stand_ins)
        refused = _tables([single_ops.pop(op) for op, layer in layers.items() if op in single_ops and not layer.on_npu])
        faulty = {op.output for op, layer in layers.items() if repair and layer.miscompiled} - separated
        clash = repair and _NO_CHAINING not in options and any(layer.overwrites_table for layer in layers.values())
        if not (on_cpu or misplaced or refused or faulty or clash):
            break
        options = [*options, _NO_CHAINING] if clash else options
        separated |= faulty
        failed.update((stand_in.chain, stand_in.op.type) for stand_in in misplaced)
        tables = {chain: table for chain, table in tables.items() if chain not in on_cpu} | refused
    model = write_tables(run.model, regions, stand_ins)
    return Compiled(
        model=model,
        graph=read_tflite(model) if stand_ins else compiled,
        cpu_ops=sum(not is_npu_op(op) for op in all_ops(compiled)),
        flash_bytes=len(model),
        arena_bytes=arena_bytes(compiled),
        layers=_source_layers(graph, layers, stand_ins),
        fused=[chain for chain in chains if chain in tables],
        unfused=[
            chain for chain in chains if chain not in tables and (len(chain.ops) > 1 or not layers[chain.ops[0]].on_npu)
        ],
        vela_version=run.version,
        log=run.log,
        **totals._asdict(),
    )


def _tables(chains: Sequence[Chain]) -> dict[Chain, bytes]:
    return {chain: table.tobytes() for chain in chains if (table := reference_table(chain)) is not None}


def without_memory_plan(graph: Graph) -> Graph:
    """Remove the tensors' arena offsets, because Vela would keep an existing memory plan in place of its own."""
    bare = graph.copy()
    for part in (bare, *bare.subgraphs):
        for tensor in part.tensors():
            tensor.arena_offset = None
    return bare


def _read_result(run: VelaRun) -> tuple[Graph, Totals]:
    try:
        return read_tflite(run.model), read_totals(run)
    except (UnreadableModel, KeyError, ValueError) as error:
        raise VelaFailed(
            f"Vela {run.version} wrote a file that cannot be read.",
            "Check that the disk is not full, and try again.",
            details=run.log.splitlines(),
        ) from error


def _source_layers(graph: Graph, layers: dict[Op, Layer], stand_ins: Sequence[StandIn]) -> list[Layer]:
    """Hand each stand-in's estimates back to the operators that it stood for."""
    originals = {stand_in.op: stand_in.chain.ops[-1] for stand_in in stand_ins}
    for layer in layers.values():
        if layer.merged_into in originals:
            layer.merged_into = originals[layer.merged_into]
    for stand_in in stand_ins:
        *earlier, last = stand_in.chain.ops
        table = layers[last] = replace(layers[stand_in.op], op=last, fused=chain_name(stand_in.chain))
        for op in earlier:
            layers.setdefault(op, Layer(op, fused=table.fused, merged_into=table.merged_into or last))
    return [layers[op] for op in graph.ops]


def _with_barriers(graph: Graph, results: Collection[Tensor]) -> Graph:
    """Put a MAXIMUM(x, x), which changes nothing, before each lookup table that writes one of `results`.

    It keeps Vela 5.2 from merging the lookup table into a transpose, for which Vela reserves no table memory. The
    larger NPUs always reserve it, but on the two smallest the table would be loaded past the memory's end.
    """
    ops = []
    for op in graph.ops:
        if _needs_barrier(op, results):
            x = op.inputs[0]
            copy = Tensor(f"{x.name}/spacer", x.shape, x.dtype, quant=x.quant)
            ops += [Op("MAXIMUM", [x, x], [copy]), replace(op, inputs=[copy, *op.inputs[1:]])]
        else:
            ops.append(op)
    return replace(graph, ops=ops)


def _layers_without_barriers(layers: Sequence[Layer], graph: Graph, results: Collection[Tensor]) -> dict[Op, Layer]:
    """Map the layers of `_with_barriers` back to `graph`, counting each barrier with its lookup table."""
    remaining = iter(layers)
    joined = {}
    for op in graph.ops:
        joined[op] = first = next(remaining)
        if _needs_barrier(op, results):
            table = next(remaining)
            joined[op] = replace(first, op=op, cycles=first.cycles + table.cycles, miscompiled=table.miscompiled)
    return joined


def _needs_barrier(op: Op, results: Collection[Tensor]) -> bool:
    return bool(op.outputs) and op.output in results and op.inputs[0].dtype in ("int8", "uint8")
