"""The workload that clients.test.mjs describes, with redis-py."""

import os
import sys
import threading
import time

import redis

port, user = sys.argv[1:]
client = redis.Redis("127.0.0.1", int(port))
script = client.register_script("return redis.call('INCR', KEYS[1]) -- redis-py")
subscription = client.pubsub()


def key(name):
    return f"user:{user}:{name}"


def report(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def repeat(step):
    while True:
        try:
            step()
        except redis.RedisError as error:
            report("error", repr(error))
        time.sleep(0.02)


def hear():
    for message in subscription.listen():
        report("message", int(message["data"]))


def pop():
    while True:
        if popped := client.blpop(key("jobs"), 2):
            report("pop", int(popped[1]))


def transaction(queue):
    queue.multi()
    queue.incr(key("left")).incr(key("right"))


def work():
    pipeline = client.pipeline(transaction=False)
    for other in range(16):
        pipeline.incr(f"user:{user}-{other}:count")
    report("pipeline", *pipeline.execute())
    report("transaction", *client.transaction(transaction, key("left")))
    count = script([key("script")])
    report("script", count)
    client.rpush(key("jobs"), count)
    client.publish(user, count)


subscription.subscribe(user)
assert subscription.get_message(timeout=None)["type"] == "subscribe"
for task in hear, pop, work:
    threading.Thread(target=repeat, args=[task]).start()
