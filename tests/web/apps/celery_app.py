"""The broker is a directory."""

import os

import work
from celery import Celery

import selfprof.contrib.celery

app = Celery(broker="filesystem://")
app.conf.broker_transport_options = {
    "data_folder_in": "queue",
    "data_folder_out": "queue",
    "control_folder": "control",
    "polling_interval": 0.05,
}
selfprof.contrib.celery.install()


@app.task
def light(number):
    work.light()
    os.mkdir(f"done/light{number}")


@app.task
def heavy(number):
    os.mkdir(f"done/heavy{number}")
    work.fail()
