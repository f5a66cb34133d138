"""The SimpleML ops, which load and run a forest."""

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, Splits, State, extent, quotient
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import Attempt, Decline, only, require
from engine.ir.dims import Dim, Shape
from engine.ir.facts import constant, one_size, shape_of_rank
from engine.ir.graph import Node, Tensor
from engine.ir.op import Attrs, Effect
from engine.ops.arguments import lone_value
from engine.ops.context import Context
from engine.ops.forests import inference
from engine.ops.forests.forest import Forest, ForestResource
from engine.ops.forests.loading import load_forest
from engine.ops.registry import op
from engine.ops.rules.offsets import outermost_groups
from engine.ops.rules.views import row_count
from engine.ops.text.tensors import as_bytes


@op("SimpleMLCreateModelResource")
def create(*, container: str, shared_name: str, node_name: str, context: Context) -> ForestResource:
    name = shared_name or node_name
    return context.resource(("forest", container, name), lambda: ForestResource(name))


@op("SimpleMLLoadModelFromPathWithHandle", effect=Effect.WRITES)
def load(
    resource: ForestResource,
    path: Array,
    *,
    context: Context,
    output_types: tuple[str, ...] = (),
    file_prefix: str = "",
    allow_slow_inference: bool = True,
    keeps_first: bool = False,
) -> None:
    if unknown := set(output_types) - {"LEAVES"}:
        raise InvalidInput(f"A forest has no output of type {min(unknown)!r}.")
    if not (keeps_first and _checked(resource).forest):
        place = lone_value(path, "The path"), as_bytes(file_prefix)
        forest = load_forest(context, *place, bool(output_types), allow_slow_inference)
        _checked(resource).forest = forest


def _checked(resource: object) -> ForestResource:
    if not isinstance(resource, ForestResource):
        raise InvalidInput("The handle is not a forest's.")
    return resource


def forest_of(node: Node) -> Forest:
    resource = constant(node.inputs[-1])
    require(node.effect is Effect.NONE, "requests may change the forest")
    if not isinstance(resource, ForestResource) or resource.forest is None:
        raise Decline("the forest is not loaded")
    return resource.forest


def native_form(node: Node) -> tuple[str, Attrs]:
    forest = forest_of(node)
    if "dense_output_dim" in node.attrs:
        require(node.attrs["dense_output_dim"] == len(forest.head.names))
        return "ForestPredictions", forest.settings()
    require(forest.gives_leaves)
    return "ForestLeaves", forest.settings()


def _used_matrices(forest: Forest) -> list[int]:
    widths = forest.trees.numbers, forest.trees.booleans, len(forest.trees.category_counts)
    return [position for position, width in enumerate(widths) if width]


def _rows_of_sets(row_splits: Tensor, sets: int) -> Dim:
    """Exports make these splits as `range(0, rows * sets + 1, sets)`."""
    if row_splits.node.op == "Range":
        with Attempt():
            start, limit, step = map(one_size, row_splits.node.inputs)
            require((start, step) == (0, sets))
            return quotient(dims.subtract(limit, 1), sets)
    return row_count(row_splits)


def _row_count(node: Node) -> Dim:
    forest = forest_of(node)
    counts = [shape_of_rank(node.inputs[i], 2)[0] for i in _used_matrices(forest)]
    if len(forest.trees.item_counts):
        counts.append(_rows_of_sets(node.inputs[5], len(forest.trees.item_counts)))
    return dims.same(*counts or [0])


def _predictions_shape(node: Node) -> list[Shape | None]:
    width = node.attrs["dense_output_dim"]
    return [(_row_count(node), width), (width,)]


def _leaves_shape(node: Node) -> Shape:
    return _row_count(node), len(forest_of(node).trees.starts) - 1


def _rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    forest = forest_of(node)
    counts = {extent(node.inputs[i], states[i]) for i in _used_matrices(forest)}
    if sets := len(forest.trees.item_counts):
        # The kernel takes no row splits but even ones, so only their number matters.
        rows = _rows_of_sets(node.inputs[5], sets)
        cells = outermost_groups([states[4]], node.inputs[3], states[3])
        require(cells == dims.product([rows, sets]))
        require(node.inputs[5].node.op == "Range" or states[5] == Splits(rows, cells))
        counts.add(rows)
    return [laid_out(only(counts), analysis), SHARED][: len(node.outputs)]


@op(
    "SimpleMLInferenceOpWithHandle",
    effect=Effect.READS,
    shape=_predictions_shape,
    rows=[_rows],
    sees_mixed=True,
)
def predict(*inputs: Array, dense_output_dim: int) -> tuple[Array, Array]:
    forest = _checked(inputs[-1]).loaded()
    if dense_output_dim != len(forest.head.names):
        raise InvalidInput(
            f"dense_output_dim is {dense_output_dim}, but the forest has "
            f"{len(forest.head.names)} outputs."
        )
    features = inference.read_features(forest.trees, *inputs[:-1])
    return inference.predictions(forest, features), forest.head.names


@op(
    "SimpleMLInferenceLeafIndexOpWithHandle",
    effect=Effect.READS,
    shape=_leaves_shape,
    rows=[_rows],
    sees_mixed=True,
)
def leaf_indices(*inputs: Array) -> Array:
    forest = _checked(inputs[-1]).loaded()
    if not forest.gives_leaves:
        raise InvalidInput("The forest was not loaded with the output type LEAVES.")
    return inference.leaf_indices(forest.trees, inference.read_features(forest.trees, *inputs[:-1]))
