"""Replaces the HTTP call: writes each request's URL to the file $HTTP_LOG, and sends nothing."""

import os

import requests


def send(session, request, **options):
    with open(os.environ["HTTP_LOG"], "a") as log:  # noqa: PTH123
        print(request.url, file=log)
    raise requests.ConnectionError("not sent")


requests.Session.send = send
