"""Grids for Flower's own strategies to run on."""

from flwr.app import Context, RecordDict
from flwr.app.message.message import remove_content_from_message
from flwr.common.serde import context_from_proto, context_to_proto, message_to_proto
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents


def serialize(message):
    """The objects that Flower pushes for a message, by their ids."""
    return {key: part.deflate() for key, part in get_all_nested_objects(message).items()}


def wire_bytes(message):
    """Those objects, and the metadata and the tree of ids that announce them."""
    with no_object_id_recompute():
        announcement = message_to_proto(remove_content_from_message(message))
        parts = [announcement.SerializeToString(), get_object_tree(message).SerializeToString()]
        return sum(map(len, [*parts, *serialize(message).values()]))


def transmit(message):
    with no_object_id_recompute():
        return inflate_object_from_contents(message.object_id, serialize(message))


class LocalGrid:
    """ClientApps in this process. Messages and contexts pass through Flower's serializers."""

    def __init__(self, apps, node_ids=None):
        node_ids = node_ids or range(100, 100 + len(apps))
        self.apps = dict(zip(node_ids, apps, strict=True))
        self.contexts = {
            node: Context(
                1, node, {"partition-id": index, "num-partitions": len(apps)}, RecordDict(), {}
            )
            for index, node in enumerate(node_ids)
        }

    def get_node_ids(self):
        return list(self.apps)

    def send_and_receive(self, messages, *, timeout=None):
        return [self._ask(message.metadata.dst_node_id, message) for message in messages]

    def _ask(self, node, message):
        reply = self.apps[node](transmit(message), self.contexts[node])
        self.contexts[node] = context_from_proto(context_to_proto(self.contexts[node]))
        return transmit(reply)


class WatchedGrid:
    """Records the train exchanges of another grid, counted from 1, and loses some replies."""

    def __init__(self, grid, drop=lambda exchange, node: False):
        self._grid, self._drop = grid, drop
        self.get_node_ids = grid.get_node_ids
        self.sent, self.uplink_bytes = [], 0

    def send_and_receive(self, messages, *, timeout=None):
        messages = list(messages)
        replies = list(self._grid.send_and_receive(messages, timeout=timeout))
        self.uplink_bytes += sum(map(wire_bytes, replies))
        if not any(message.metadata.message_type == "train" for message in messages):
            return replies
        self.sent.append(messages)
        return [r for r in replies if not self._drop(len(self.sent), r.metadata.src_node_id)]
