"""Requests made from the descriptors, each a mixture of plausible and awkward values."""

import time

from google.protobuf import message_factory

from shiftboss_gateway.contracts import has_behavior, is_map
from shiftboss_gateway.routes import routes_of
from tests.fuzz.known import collections_in
from tests.fuzz.misfits import FLOATS, INTEGERS, TEXTS, spliced

_FIELDS_SET = 2.5  # The mean number of optional fields set. With more, one is always refused.


class Maker:
    def __init__(self, rpc, known, random):
        self._rpc, self._known, self._random = rpc, known, random
        self._wildness = random.choice((0, 0.1, 0.2, 0.5))
        routes = routes_of(rpc)
        self._collections = collections_in(routes[0].template) if routes else {"id": "desktops"}

    def request(self):
        request = message_factory.GetMessageClass(self._rpc.input_type)()
        self._fill(request, "")
        if "update_mask" in request.DESCRIPTOR.fields_by_name and self._random.random() < 0.5:
            fields = request.DESCRIPTOR.fields[0].message_type.fields
            names = ["*", *(field.name for field in fields)]
            request.update_mask.paths.extend(self._random.choices(names, k=self._count()))
        return request

    def _wild(self):
        return self._random.random() < self._wildness

    def _count(self):
        return self._random.choice((0, 2, 25, 120) if self._wild() else (1, 1, 2))

    def _fill(self, message, prefix):
        if message.DESCRIPTOR.name in ("Timestamp", "Duration"):
            now = int(time.time()) if message.DESCRIPTOR.name == "Timestamp" else 0
            message.seconds = self._integer(64) if self._wild() else now + 3600
            message.nanos = self._integer(32) if self._wild() else 0
            return
        fields = [
            field
            for field in message.DESCRIPTOR.fields
            if not (has_behavior(field, "OUTPUT_ONLY") or field.name == "update_mask")
            or prefix + field.name in self._collections
            or self._wild()
        ]
        for field in fields:
            path = prefix + field.name
            needed = has_behavior(field, "REQUIRED") or path in self._collections
            if self._random.random() < (0.97 if needed else min(0.5, _FIELDS_SET / len(fields))):
                self._set(message, field, path)

    def _set(self, message, field, path):
        holder = getattr(message, field.name)
        if is_map(field):
            for _ in range(self._count()):
                holder[self._text("name")] = self._text("value")
        elif field.message_type and field.is_repeated:
            for _ in range(min(self._count(), 4)):
                self._fill(holder.add(), f"{path}.")
        elif field.message_type:
            holder.SetInParent()
            self._fill(holder, f"{path}.")
        elif field.is_repeated:
            holder.extend(self._scalar(field, path) for _ in range(self._count()))
        else:
            setattr(message, field.name, self._scalar(field, path))

    def _scalar(self, field, path):
        random = self._random
        if field.enum_type:
            return (
                self._integer(32) if self._wild() else random.choice(field.enum_type.values).number
            )
        if field.type == field.TYPE_BYTES:
            return random.randbytes(random.randrange(20))
        if field.type == field.TYPE_STRING:
            return self._text(self._collections.get(path, field.name))
        if field.type == field.TYPE_BOOL:
            return random.random() < 0.8
        if field.type in (field.TYPE_DOUBLE, field.TYPE_FLOAT):
            return random.choice(FLOATS) if self._wild() else 5.0
        bits = 64 if field.cpp_type == field.CPPTYPE_INT64 else 32
        return self._integer(bits) if self._wild() else random.choice((0, 1, 1, 2, 3, 800, 100_000))

    def _integer(self, bits):
        most = 2 ** (bits - 1)
        return self._random.choice([number for number in INTEGERS if -most <= number < most])

    def _text(self, name):
        likely = self._known.text(self._rpc.name, name, self._random)
        if not self._wild():
            return likely
        return self._random.choice((self._random.choice(TEXTS), spliced(likely, self._random)))
