"""The calls that lead to symbolic tensors, as tuples that name the layers themselves.

A layer lists every call that any model makes of it. Those lists stay behind, or a layer would bring
along all the models that use it. Each model and tensor brings its own calls, and the receiver adds
the ones that it lacks.
"""

from typing import Any

from ...compat import keras_private
from .containers import Freezer, Thawer

# An attribute of ours on a call. It tells apart two calls of one layer with the same tensors.
_NUMBER = "_jaxtrain_number"
_NOT_OF_THE_TENSOR = ("_keras_history", "_keras_mask")


def describe(structure: Any) -> tuple[Any, Any]:
    """The calls behind a nest of tensors, each after those that it needs, and the nest itself."""
    import keras

    freezer = _GraphFreezer()
    calls: list[Any] = []
    # A loop, since a deep network would exhaust Python's stack.
    waiting = keras.tree.flatten(structure)[::-1]
    while waiting:
        tensor = waiting[-1]
        node = _node_of(tensor)
        if id(node or tensor) in freezer.positions:
            waiting.pop()
            continue
        needed = node.input_tensors if node else []
        if missing := [each for each in needed if id(_node_of(each) or each) not in freezer.positions]:
            waiting += reversed(missing)
            continue
        freezer.positions[id(node or tensor)] = len(calls)
        calls.append(_describe_call(node, freezer) if node else (None, 0, None, (_describe_tensor(tensor),)))
    return tuple(calls), freezer.freeze(structure)


def rebuild(description: tuple[Any, Any]) -> Any:
    """The nest of tensors that `describe` was given."""
    calls, structure = description
    thawer = _GraphThawer()
    for operation, number, arguments, outputs in calls:
        tensors = [_new_tensor(each) for each in outputs]
        if operation is not None:
            args, kwargs = thawer.thaw(arguments)
            tensors = _add_call(operation, number, args, kwargs, tensors).outputs
        thawer.outputs.append(tensors)
    return thawer.thaw(structure)


class _GraphFreezer(Freezer):
    """Writes a tensor as the position of its call, and its position among that call's outputs."""

    def __init__(self) -> None:
        import keras

        super().__init__()
        self.positions: dict[int, int] = {}
        self._tensor = keras.KerasTensor

    def leaf(self, value: Any) -> Any:
        if not isinstance(value, self._tensor):
            return value
        if node := _node_of(value):
            return ("tensor", self.positions[id(node)], value._keras_history.tensor_index)
        return ("tensor", self.positions[id(value)], 0)


class _GraphThawer(Thawer):
    def __init__(self) -> None:
        super().__init__()
        self.outputs: list[list[Any]] = []

    def thaw(self, frozen: Any) -> Any:
        if type(frozen) is tuple and frozen[0] == "tensor":
            return self.outputs[frozen[1]][frozen[2]]
        return super().thaw(frozen)


def _node_of(tensor: Any) -> Any:
    """The call that gave a tensor, or None."""
    operation, index, _ = getattr(tensor, "_keras_history", (None, 0, 0))
    return None if operation is None else operation._inbound_nodes[index]


def _describe_call(node: Any, freezer: Freezer) -> tuple[Any, ...]:
    if _NUMBER not in vars(node):
        _number_calls(node.operation)
    arguments = freezer.freeze((node.arguments.args, node.arguments.kwargs))
    return node.operation, vars(node)[_NUMBER], arguments, tuple(map(_describe_tensor, node.outputs))


def _number_calls(operation: Any) -> None:
    highest = -1
    for node in operation._inbound_nodes:
        highest = max(highest, vars(node).setdefault(_NUMBER, highest + 1))


def _describe_tensor(tensor: Any) -> tuple[Any, ...]:
    return tuple(item for item in vars(tensor).items() if item[0] not in _NOT_OF_THE_TENSOR)


def _new_tensor(attributes: tuple[Any, ...]) -> Any:
    import keras

    tensor = object.__new__(keras.KerasTensor)
    vars(tensor).update(attributes)
    return tensor


def _add_call(operation: Any, number: int, args: Any, kwargs: Any, outputs: list[Any]) -> Any:
    """The operation's record of this call, which is made if it has none."""
    import keras

    _number_calls(operation)
    given = keras.tree.flatten((args, kwargs))
    for node in operation._inbound_nodes:
        theirs = keras.tree.flatten((node.arguments.args, node.arguments.kwargs))
        if vars(node)[_NUMBER] == number and _identify(theirs) == _identify(given):
            return node
    node = keras_private.new_node(operation, args, kwargs, outputs)
    vars(node)[_NUMBER] = number
    return node


def _identify(arguments: list[Any]) -> list[Any]:
    import keras

    return [
        id(each) if isinstance(each, keras.KerasTensor | keras.Variable) else repr(each) for each in arguments
    ]
