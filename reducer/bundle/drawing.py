"""A small graph as SVG, in layers from the inputs down."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape

from onnx import GraphProto, TypeProto

from reducer.graph.case import Case
from reducer.graph.scopes import Place, graphs, places
from reducer.graph.tensor import Tensor, type_name
from reducer.graph.types import dims_of, element_type, format_shape
from reducer.graph.weights import subgraphs

_MOST_NODES = 150
_WIDTH, _HEIGHT, _ACROSS, _DOWN = 150, 38, 170, 60


@dataclass(eq=False)
class _Box:
    style: str
    label: str
    detail: str
    sources: list[_Box] = field(default_factory=list)
    layer: int = 0
    column: float = 0.0


def draw(case: Case, wrong_output: str | None, label: str = "The reduced graph") -> str:
    if case.size.nodes > _MOST_NODES:
        return f"<p>With {case.size.nodes:,} nodes, the graph is too large to draw.</p>"
    boxes = _boxes(case.replace(nodes=tuple(case.index.order)).model().graph, wrong_output)
    _arrange(boxes)
    left = min(box.column for box in boxes)

    def x(box: _Box) -> float:
        return 30 + _WIDTH / 2 + (box.column - left) * _ACROSS

    parts = []
    for box in boxes:
        for source in box.sources:
            x1, y1, x2, y2 = x(source), source.layer * _DOWN + _HEIGHT + 2, x(box), box.layer * _DOWN + 2
            bow = -_WIDTH * 0.85 if box.layer - source.layer > 1 and abs(x1 - x2) < _WIDTH else 0
            curve = f"M{x1},{y1} C{x1 + bow},{y1 + 14} {x2 + bow},{y2 - 14} {x2},{y2}"
            parts.append(f'<path d="{curve}" class="edge" marker-end="url(#tip)"/>')
    for box in boxes:
        top, radius = box.layer * _DOWN + 2, 5 if box.style in ("node", "inner") else 18
        parts.append(
            f'<g class="{box.style}"><title>{escape(box.label)} {escape(box.detail)}</title>'
            f'<rect x="{x(box) - _WIDTH / 2}" y="{top}" width="{_WIDTH}" height="{_HEIGHT}" rx="{radius}"/>'
            f'<text x="{x(box)}" y="{top + 16}" class="label">{escape(_fit(box.label, 20))}</text>'
            f'<text x="{x(box)}" y="{top + 30}" class="detail">{escape(_fit(box.detail, 25))}</text></g>'
        )
    width, height = max(map(x, boxes)) + _WIDTH / 2 + 30, max(box.layer for box in boxes) * _DOWN + _HEIGHT + 4
    tip = '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto">'
    return (
        f'<svg role="img" aria-label="{label}" width="{width}" viewBox="0 0 {width} {height}">'
        f'{tip}<path d="M0,0 L8,4 L0,8 z" class="tip"/></marker>{"".join(parts)}</svg>'
    )


def _boxes(graph: GraphProto, wrong_output: str | None) -> list[_Box]:
    made = {value.name: _Box("input", value.name, _describe(value.type)) for g in graphs(graph) for value in g.input}
    for proto in (proto for scope in graphs(graph) for proto in scope.initializer):
        tensor = Tensor(proto)
        shown = _few_values(tensor)
        shown = f" = {tensor.array().ravel()[0]!s}" if shown and tensor.array().size == 1 else shown
        made[proto.name] = _Box("weight", proto.name + shown, type_name(tensor.dtype) + format_shape(tensor.shape))
    boxes = list(made.values())
    everywhere = list(places(graph))
    # A body's nodes come before the node that holds them, which reads their results.
    for site, _, node in sorted(everywhere, key=lambda place: _rank(place.site, everywhere)):
        reads = [*node.input, *(value.name for body in subgraphs(node) for value in body.output)]
        detail = f"in {site[-2]}" if len(site) > 1 else ", ".join(node.output)
        sources = [made[name] for name in dict.fromkeys(reads) if name in made]
        boxes.append(_Box("inner" if len(site) > 1 else "node", node.op_type, detail, sources))
        made.update(dict.fromkeys(filter(None, node.output), boxes[-1]))
    for value in graph.output:
        style = "wrong" if value.name == wrong_output else "output"
        sources = [made[value.name]] if value.name in made else []
        boxes.append(_Box(style, value.name, _describe(value.type), sources))
    return boxes


def _rank(site: tuple[str, ...], everywhere: list[Place]) -> tuple[int, int]:
    return max(at for at, place in enumerate(everywhere) if place.site[: len(site)] == site), -len(site)


def _arrange(boxes: list[_Box]) -> None:
    readers: dict[_Box, list[_Box]] = {box: [] for box in boxes}
    for box in boxes:
        box.layer = max((source.layer + 1 for source in box.sources), default=0)
        for source in box.sources:
            readers[source].append(box)
    for box in boxes:
        if not box.sources and readers[box]:
            box.layer = min(reader.layer for reader in readers[box]) - 1
    for layer in sorted({box.layer for box in boxes}, reverse=True):
        row = [box for box in boxes if box.layer == layer]
        for box in row:
            below = [(r.column, r.sources.index(box)) for r in readers[box]] or [(0.0, 0)]
            box.column = sum(column + at / 100 for column, at in below) / len(below) + 0.05 * (not box.sources)
        row.sort(key=lambda box: box.column)
        columns: list[float] = []
        for box in row:
            columns.append(max([round(box.column * 2) / 2, *(column + 1 for column in columns[-1:])]))
        steady = [(box, column) for box, column in zip(row, columns, strict=True) if box.sources] or list(
            zip(row, columns, strict=True)
        )
        shift = round(2 * sum(column - box.column for box, column in steady) / len(steady)) / 2
        for box, column in zip(row, columns, strict=True):
            box.column = column - shift


def _describe(declared: TypeProto) -> str:
    return type_name(element_type(declared)) + format_shape(dims_of(declared)) if element_type(declared) else ""


def _fit(text: str, length: int) -> str:
    return text if len(text) <= length else "…" + text[1 - length :]


def _few_values(tensor: Tensor) -> str:
    try:
        return f" = {tensor.array().ravel().tolist()}" if 0 < tensor.nbytes <= 4 and not tensor.span else ""
    except ValueError:  # A malformed tensor, which may be the bug.
        return ""
