"""The queues of the background workers, and how each treats a job that fails."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Queue:
    workers: int
    timeout: int
    retries: int
    dead_letter: bool


QUEUES = {
    "account.create": Queue(
        workers=4,
        timeout=30,
        retries=3,
        dead_letter=True,
    ),
    "account.export": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "account.export_retry": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "account.notify": Queue(
        workers=4,
        timeout=30,
        retries=5,
        dead_letter=False,
    ),
    "account.sync": Queue(
        workers=1,
        timeout=60,
        retries=3,
        dead_letter=True,
    ),
    "invoice.create": Queue(
        workers=4,
        timeout=30,
        retries=3,
        dead_letter=True,
    ),
    "invoice.export": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "invoice.export_retry": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "invoice.notify": Queue(
        workers=4,
        timeout=30,
        retries=5,
        dead_letter=False,
    ),
    "invoice.sync": Queue(
        workers=1,
        timeout=60,
        retries=3,
        dead_letter=True,
    ),
    "order.create": Queue(
        workers=4,
        timeout=30,
        retries=3,
        dead_letter=True,
    ),
    "order.export": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "order.export_retry": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "order.notify": Queue(
        workers=4,
        timeout=30,
        retries=5,
        dead_letter=False,
    ),
    "order.sync": Queue(
        workers=1,
        timeout=60,
        retries=3,
        dead_letter=True,
    ),
    "refund.create": Queue(
        workers=4,
        timeout=30,
        retries=3,
        dead_letter=True,
    ),
    "refund.export": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "refund.export_retry": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "refund.notify": Queue(
        workers=4,
        timeout=30,
        retries=5,
        dead_letter=False,
    ),
    "refund.sync": Queue(
        workers=1,
        timeout=60,
        retries=3,
        dead_letter=True,
    ),
    "report.create": Queue(
        workers=4,
        timeout=30,
        retries=3,
        dead_letter=True,
    ),
    "report.export": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "report.export_retry": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "report.notify": Queue(
        workers=4,
        timeout=30,
        retries=5,
        dead_letter=False,
    ),
    "report.sync": Queue(
        workers=1,
        timeout=60,
        retries=3,
        dead_letter=True,
    ),
    "shipment.create": Queue(
        workers=4,
        timeout=30,
        retries=3,
        dead_letter=True,
    ),
    "shipment.export": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "shipment.export_retry": Queue(
        workers=2,
        timeout=300,
        retries=3,
        dead_letter=True,
    ),
    "shipment.notify": Queue(
        workers=4,
        timeout=30,
        retries=5,
        dead_letter=False,
    ),
    "shipment.sync": Queue(
        workers=1,
        timeout=60,
        retries=3,
        dead_letter=True,
    ),
}


def worst_case_seconds(name):
    queue = QUEUES[name]
    return queue.timeout * (queue.retries + 1)
