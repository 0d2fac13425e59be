"""Celery's app. Run as a program, it is the client, which waits for each task's result."""

import itertools
import os
import time

from celery import Celery
from celery.exceptions import TimeoutError

url = f"redis://127.0.0.1:{os.environ['PORT']}"
prefix = {"global_keyprefix": f"celery:{os.environ['ID']}:"}
app = Celery(broker=url, backend=url, broker_transport_options=prefix, result_backend_transport_options=prefix)


def report(*words):
    # A worker turns sys.stdout into its log.
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


@app.task(name="echo")
def echo(number):
    report("got", "job", number)
    return number


def call(number):
    result = echo.delay(number)
    report("sent", "job", number)
    report("sent", "result", number)
    try:
        report("got", "result", result.get(timeout=20))
    except TimeoutError:
        pass  # The test counts it as lost.


if __name__ == "__main__":
    # The first result should not spend its time waiting for the worker to start.
    while not app.control.ping(limit=1):
        pass
    for number in itertools.count(1):
        try:
            call(number)
        except Exception as error:
            report("error", repr(error))
            time.sleep(0.1)
        time.sleep(0.005)
