"""A MetaStore on Redis, with one hash for each section."""

import json
from functools import cached_property

import redis

import ketl


class RedisMetaStore(ketl.MetaStore):
    prefix = "ketl:"

    @cached_property
    def client(self):
        # Connecting on first use keeps the constructor free of I/O.
        return redis.Redis.from_url(self.url or "redis://localhost:6379/0", socket_timeout=30)

    def read(self, section):
        items = self.client.hgetall(self.prefix + section)
        return {json.loads(key): json.loads(value) for key, value in items.items()}

    def write(self, section, items):
        if items:
            encoded = {json.dumps(key): json.dumps(value) for key, value in items.items()}
            self.client.hset(self.prefix + section, mapping=encoded)

    def delete(self, section, keys):
        if encoded := [json.dumps(key) for key in keys]:
            self.client.hdel(self.prefix + section, *encoded)

    def sections(self):
        names = self.client.scan_iter(match=self.prefix + "*")
        return sorted({name.decode().removeprefix(self.prefix) for name in names})

    def close(self):
        if "client" in vars(self):
            self.client.close()
